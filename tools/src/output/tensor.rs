//! A tensor's statistics, histogram, slice and change, as text and as JSON.

use anyhow::{Context, Result, bail, ensure};
use lastgood::debugger::{Recordings, TensorRecord};
use lastgood::tensor::{Bin, Numbers, Slice, Stats};
use lastgood::{DType, Tensor, TensorView, Timeline};

use super::json::{self, Json, json};
use super::record::{record_json, stats_json, stored_json};
use super::table::Table;
use super::{Answer, text};

const BINS: u16 = 20;
const BAR_WIDTH: u64 = 40;
/// The most elements that a slice may have as text.
const MAX_SHOWN: usize = 10_000;

/// What to show of a tensor besides its statistics.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct ViewArgs {
    /// Print these values: one item for each axis, at most two of them ranges, such as '[0, 1:3, :]'
    #[arg(long, allow_hyphen_values = true)]
    pub slice: Option<Slice>,
    /// Draw a histogram of the finite values
    #[arg(long)]
    pub histogram: bool,
    /// Show the change since the step before; a slice or histogram is then of the change
    #[arg(long)]
    pub compare: bool,
    /// Count a change as 0 if it is at most this share, from 0 to 1, of the largest
    #[arg(long, value_name = "T", requires = "compare", allow_hyphen_values = true)]
    pub tolerance: Option<f64>,
}

/// Shows a recorded tensor. `previous` is what `--compare` compares it with.
pub fn view(
    recordings: &Recordings,
    record: &TensorRecord,
    previous: Option<&TensorRecord>,
    options: &ViewArgs,
) -> Result<Answer> {
    let title = format!("{} at step {} (slot {}, rank {})", record.name, record.step, record.slot, record.rank);
    let mut viewed = Answer::of_tensor(&title, record_json(record), record.dtype, &record.shape, &record.stats);
    if options.slice.is_none() && !options.histogram && !options.compare {
        return Ok(viewed);
    }
    let values = |record: &TensorRecord| {
        recordings.values(record)?.with_context(|| {
            format!(
                "only the statistics of {} were kept at step {}; record it with `values=True` \
                 (in Rust, `Recording::values`), or set a watchpoint that it trips",
                record.name, record.step
            )
        })
    };
    let tensor = values(record)?;
    let previous = previous.filter(|_| options.compare).map(|it| values(it).map(|values| (it.step, values)));
    viewed.add_values(&tensor, &tensor.to_bytes()?, previous.transpose()?, options)?;
    Ok(viewed)
}

/// Finds a recorded tensor whose values were not kept in the checkpoint of its step.
pub fn checkpointed(timeline: Timeline<'_>, record: &TensorRecord) -> Result<Option<Checkpointed>> {
    let (timeline, checkpoints) = (timeline.rank(record.rank), timeline.checkpoints()?);
    let mut steps = checkpoints.iter().rev().filter(|it| it.step <= record.step && record.rank < it.world_size);
    if timeline.recordings().values(record)?.is_some() || steps.next().is_none_or(|it| it.step != record.step) {
        return Ok(None);
    }
    let checkpoint = timeline.load(record.step)?;
    let has_name =
        |name: &str| name.strip_suffix(&record.name).is_some_and(|it| it.is_empty() || it.ends_with(['/', '.']));
    let fits = |tensor: &Tensor| (tensor.dtype(), tensor.shape()) == (record.dtype, &record.shape[..]);
    for (name, tensor) in checkpoint.tensors().filter(|(name, tensor)| has_name(name) && fits(tensor)) {
        let (own, _) = TensorView::from_bytes(tensor.dtype(), tensor.shape(), &tensor.to_bytes()?)?.summarise();
        // A GPU's checksum and means differ from ours, so the rest must tell a model from its average.
        let marks = |it: &Stats| (it.min.to_bits(), it.max.to_bits(), it.zero, it.negative, it.nan);
        if marks(&own) == marks(&record.stats) {
            let before = steps.next().map(|it| timeline.load(it.step)).transpose()?;
            let previous = before.and_then(|it| Some((it.step(), it.tensor(name).ok()?.clone())));
            return Ok(Some(Checkpointed { tensor: tensor.clone(), previous }));
        }
    }
    Ok(None)
}

pub struct Checkpointed {
    pub tensor: Tensor,
    /// The same of the checkpoint before, with its step.
    pub previous: Option<(u64, Tensor)>,
}

/// Shows a checkpoint's tensor.
pub fn view_stored(
    name: &str,
    step: u64,
    rank: u32,
    tensor: &Tensor,
    previous: Option<(u64, Tensor)>,
    options: &ViewArgs,
) -> Result<Answer> {
    let bytes = tensor.to_bytes()?;
    let (stats, hash) = TensorView::from_bytes(tensor.dtype(), tensor.shape(), &bytes)?.summarise();
    let mut document = stored_json(name, step, rank, tensor);
    document["hash"] = format!("{hash:032x}").into();
    document["stats"] = stats_json(&stats);
    let title = format!("{name} in the checkpoint of step {step}");
    let mut viewed = Answer::of_tensor(&title, document, tensor.dtype(), tensor.shape(), &stats);
    viewed.add_values(tensor, &bytes, previous, options)?;
    Ok(viewed)
}

impl Answer {
    fn of_tensor(title: &str, json: Json, dtype: DType, shape: &[usize], stats: &Stats) -> Self {
        Answer { text: format!("{}: {dtype} {shape:?}\n{}", text::escape(title), stats_table(stats, dtype)), json }
    }

    fn add(&mut self, title: String, body: String, key: &str, json: Json) {
        self.text += &format!("\n\n{title}\n{body}");
        self.json[key] = json;
    }

    fn add_values(
        &mut self,
        tensor: &Tensor,
        bytes: &[u8],
        previous: Option<(u64, Tensor)>,
        options: &ViewArgs,
    ) -> Result<()> {
        let mut view = TensorView::from_bytes(tensor.dtype(), tensor.shape(), bytes)?;
        let change;
        if options.compare {
            let Some((step, old)) = previous else { bail!("no earlier step has this tensor; compare a later step") };
            let tolerance = options.tolerance.unwrap_or(0.0);
            change = view.compare(&TensorView::from_bytes(old.dtype(), old.shape(), &old.to_bytes()?)?, tolerance)?;
            view = change.view()?;
            let (stats, _) = view.summarise();
            let json = json!({ "previous_step": step, "tolerance": tolerance, "stats": stats_json(&stats) });
            self.add(format!("Change since step {step}"), stats_table(&stats, DType::F64).to_string(), "change", json);
        }
        let of = if options.compare { " of the change" } else { "" };
        if options.histogram {
            let bins = view.histogram(BINS);
            let json = bins.iter().map(|bin| json!({ "start": bin.start, "end": bin.end, "count": bin.count }));
            self.add(format!("Histogram{of}"), bars(&bins), "histogram", json.collect());
        }
        if let Some(slice) = &options.slice {
            let part = view.slice(slice)?;
            let count = part.values.len();
            ensure!(count <= MAX_SHOWN, "the slice {slice} has {count} elements; choose at most {MAX_SHOWN}");
            let row = |row: &[f64]| row.iter().copied().map(json::float).collect::<Json>();
            let values = match part.shape[..] {
                [] => json::float(part.values[0]),
                [_, width] => part.values.chunks(width.max(1)).map(row).collect(),
                _ => row(&part.values),
            };
            self.add(
                format!("Slice {slice}{of}"),
                grid(&part),
                "slice",
                json!({ "shape": part.shape, "values": values }),
            );
        }
        Ok(())
    }
}

fn stats_table(it: &Stats, dtype: DType) -> Table {
    let finite = |value| text::or_dash((it.negative + it.zero + it.positive > 0).then(|| text::float(value)));
    let rows = if dtype == DType::Bool {
        vec![("Elements", format!("{} ({} true, {} false)", it.count, it.positive, it.zero))]
    } else {
        vec![
            (
                "Elements",
                format!("{} ({} negative, {} zero, {} positive)", it.count, it.negative, it.zero, it.positive),
            ),
            ("Not finite", format!("{} NaN, {} +inf, {} -inf", it.nan, it.pos_inf, it.neg_inf)),
            ("Min", finite(it.min)),
            ("Max", finite(it.max)),
            ("Mean", finite(it.mean)),
            ("Mean of abs", finite(it.abs_mean)),
        ]
    };
    Table::new(&[], rows.into_iter().map(|(label, fact)| [label.into(), fact]))
}

fn bars(bins: &[Bin]) -> String {
    let Some(tallest) = bins.iter().map(|bin| bin.count).max() else { return "(no finite values)".into() };
    let rows = bins.iter().map(|bin| {
        let bar = "█".repeat((bin.count * BAR_WIDTH).div_ceil(tallest) as usize);
        [text::float(bin.start), text::float(bin.end), bin.count.to_string(), bar]
    });
    Table::new(&[">FROM", ">TO", ">COUNT", ""], rows).to_string()
}

fn grid(part: &Numbers) -> String {
    let cells: Vec<String> = part.values.iter().copied().map(text::float).collect();
    let Some(width) = cells.iter().map(String::len).max() else { return "(empty)".into() };
    let line = |row: &[String]| row.iter().map(|cell| format!("{cell:>width$}")).collect::<Vec<_>>().join("  ");
    cells.chunks(part.shape.last().copied().unwrap_or(1)).map(line).collect::<Vec<_>>().join("\n")
}
