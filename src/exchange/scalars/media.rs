//! Media and hyperparameters, to and from the values of TensorBoard's events.

use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::proto::{self, HParams, Metadata, Plugin, SessionStart, Setting, Tensor};
use crate::{Media, Value};

#[derive(Deserialize, Serialize)]
struct Histogram {
    edges: Vec<f64>,
    counts: Vec<f64>,
}

#[derive(Deserialize, Serialize)]
struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Json>>,
}

fn json(media_type: &str, value: &impl Serialize) -> Option<Media> {
    Some(Media::new(media_type, serde_json::to_vec(value).ok()?))
}

/// The media in a value, each with its name. `plugin` is the one that its tag was declared for.
pub(super) fn read(value: proto::Value, plugin: &str) -> Vec<(String, Media)> {
    let (tensor, tag) = (value.tensor.unwrap_or_default(), value.tag);
    let (shape, text) = (tensor.shape(), |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned());
    let found = match plugin {
        _ if let Some(it) = value.image => Vec::from_iter(image(it.encoded)),
        _ if let Some(it) = value.audio => vec![Media::new(Media::WAV, it.encoded)],
        _ if let Some(it) = value.histogram => Vec::from_iter(of_buckets(it)),
        // The first two are the width and the height.
        "images" => tensor.strings.into_iter().skip(2).filter_map(image).collect(),
        "audio" => {
            let clips = tensor.strings.as_chunks().0.iter();
            clips.map(|[sound, label]| Media::new(Media::WAV, sound.clone()).with_caption(text(label))).collect()
        }
        "histograms" => {
            let numbers = tensor.numbers();
            let buckets: &[[f64; 3]] = numbers.as_chunks().0;
            let edges = buckets.iter().map(|[left, ..]| *left).chain(buckets.last().map(|[_, right, _]| *right));
            Vec::from_iter(histogram(edges.collect(), buckets.iter().map(|[.., count]| *count).collect()))
        }
        "text"
            if let [_, width] = shape[..]
                && width > 0 =>
        {
            let mut rows = tensor.strings.chunks(width).map(|row| Vec::from_iter(row.iter().map(text)));
            let columns = rows.next().unwrap_or_default();
            let rows = rows.map(|row| row.into_iter().map(Json::from).collect()).collect();
            Vec::from_iter(json(Media::TABLE, &Table { columns, rows }))
        }
        "text" => vec![Media::new(Media::TEXT, Vec::from_iter(tensor.strings.iter().map(text)).join("\n"))],
        _ => Vec::new(),
    };
    // PyTorch's writer adds this to the name of a text.
    let (name, count) = (tag.strip_suffix("/text_summary").unwrap_or(&tag), found.len());
    let named = |(index, media)| (if count == 1 { name.into() } else { format!("{name}/{index}") }, media);
    found.into_iter().enumerate().map(named).collect()
}

fn image(bytes: Vec<u8>) -> Option<Media> {
    let known = [(&b"\x89PNG"[..], Media::PNG), (b"\xff\xd8\xff", "image/jpeg"), (b"GIF8", "image/gif")];
    let (_, media_type) = known.into_iter().find(|(start, _)| bytes.starts_with(start))?;
    Some(Media::new(media_type, bytes))
}

/// The outer buckets of a writer reach far beyond the values, so they are cut down to those.
fn of_buckets(proto::Histogram { min, max, limits, counts, .. }: proto::Histogram) -> Option<Media> {
    let filled = counts.iter().position(|count| *count > 0.0)?..=counts.iter().rposition(|count| *count > 0.0)?;
    let limits = limits.get(filled.clone())?.iter().map(|limit| limit.max(min).min(max));
    histogram([min].into_iter().chain(limits).collect(), counts[filled].into())
}

fn histogram(edges: Vec<f64>, counts: Vec<f64>) -> Option<Media> {
    let is_usable = !counts.is_empty() && edges.iter().chain(&counts).all(|number| number.is_finite());
    json(Media::HISTOGRAM, &Histogram { edges, counts }).filter(|_| is_usable)
}

fn of_plugin(name: &str, content: Vec<u8>) -> Option<Metadata> {
    Some(Metadata { plugin: Some(Plugin { name: name.into(), content }) })
}

/// `None` for a kind that TensorBoard cannot show. A table goes as a text of two dimensions, with its heading first.
pub(super) fn write(name: &str, media: &Media) -> Option<proto::Value> {
    let (mut value, bytes) = (proto::Value { tag: name.into(), ..Default::default() }, media.bytes());
    match media.media_type() {
        Media::TEXT => value.tensor = Some(Tensor::of_strings(&[], vec![bytes.into()])),
        Media::TABLE => {
            let Table { columns, rows } = serde_json::from_slice(bytes).ok()?;
            let text =
                |cell: &Json| cell.get("number").unwrap_or(cell).as_str().map_or_else(|| cell.to_string(), Into::into);
            let cells =
                rows.iter().flat_map(|row| (0..columns.len()).map(|at| row.get(at).map(text).unwrap_or_default()));
            let cells = columns.iter().cloned().chain(cells).map(String::into_bytes).collect();
            value.tensor = Some(Tensor::of_strings(&[rows.len() + 1, columns.len()], cells));
        }
        Media::HISTOGRAM => {
            let Histogram { edges, counts } = serde_json::from_slice(bytes).ok()?;
            let (min, max, total) = (*edges.first()?, *edges.last()?, counts.iter().sum());
            value.histogram = Some(proto::Histogram { min, max, total, limits: edges[1..].into(), counts });
        }
        Media::WAV => value.audio = Some(proto::Audio { encoded: bytes.into(), content_type: Media::WAV.into() }),
        other if other.starts_with("image/") => {
            let size = png::Decoder::new(std::io::Cursor::new(bytes)).read_header_info().map(|info| info.size());
            let (width, height) = size.unwrap_or_default();
            value.image = Some(proto::Image { height: height as i32, width: width as i32, encoded: bytes.into() });
        }
        _ => return None,
    }
    value.metadata = value.tensor.as_ref().and_then(|_| of_plugin("text", Vec::new()));
    Some(value)
}

/// The settings in the content of the hparams plugin. It has only floats, so a whole number comes back as an integer.
pub(super) fn read_settings(content: &[u8]) -> impl Iterator<Item = (String, Value)> + use<> {
    const MOST_EXACT: f64 = (1u64 << 53) as f64;
    let settings = HParams::decode(content).ok().and_then(|it| it.session_start).unwrap_or_default().settings;
    settings.into_iter().map(|(key, Setting { number, text, flag })| {
        let number =
            number.map(|it| if it.fract() == 0.0 && it.abs() <= MOST_EXACT { (it as i64).into() } else { it.into() });
        (key, number.or(text.map(Value::Text)).or(flag.map(Value::Bool)).unwrap_or_default())
    })
}

/// `None` if the config is empty.
pub(super) fn write_settings(config: &Value) -> Option<proto::Value> {
    let setting = |(key, value): (String, &Value)| {
        let mut setting = Setting::default();
        match value {
            Value::Bool(flag) => setting.flag = Some(*flag),
            Value::Int(int) if *int as f64 as i128 == i128::from(*int) => setting.number = Some(*int as f64),
            Value::Float(float) => setting.number = Some(*float),
            other => setting.text = Some(other.as_text().map_or_else(|| other.to_string(), Into::into)),
        }
        (key, setting)
    };
    let start = SessionStart { settings: config.leaves().into_iter().map(setting).collect() };
    let content = HParams { session_start: Some(Some(start).filter(|it| !it.settings.is_empty())?) }.encode_to_vec();
    let (tag, metadata) = ("_hparams_/session_start_info".into(), of_plugin("hparams", content));
    Some(proto::Value { tag, metadata, ..Default::default() })
}
