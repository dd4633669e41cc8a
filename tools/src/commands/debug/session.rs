//! Executes the commands typed at the debugger's prompt.

use anyhow::{Context, Result, bail};
use lastgood::debugger::{Command, Debugger, Hit, Metadata, Phase, TensorId, Watchpoint};

use super::attachment::Attachment;
use super::line::{Line, View};
use crate::output::json::{Json, json};
use crate::output::record::{record_before, record_json, record_table};
use crate::output::table::Table;
use crate::output::{Answer, debugger as render, tensor, text};

pub struct Session {
    debugger: Debugger,
    /// The connection to the live trainer, or `None` in a replay.
    live: Option<Attachment>,
    /// Whether any answer has listed a real hit, as opposed to one that only reports missing data.
    pub saw_hit: bool,
}

impl Session {
    pub fn new(debugger: Debugger, live: Option<Attachment>) -> Self {
        Session { debugger, live, saw_hit: false }
    }

    /// Executes a line and returns its answer, or `None` if the debugger should exit.
    pub fn obey(&mut self, line: Line) -> Result<Option<Answer>> {
        let answer = match line {
            Line::Run { goal } => self.advance(run_command(&goal)?),
            Line::Pause => self.advance(Command::Pause),
            Line::Reset { step } => self.advance(Command::Reset(step)),
            Line::Recheck => self.send(Command::Recheck).and_then(|_| self.hits()),
            Line::Terminate => self.send(Command::Terminate).and_then(|_| self.status()),
            Line::Watch { condition } if condition == ["recommended"] => {
                self.change(Watchpoint::recommended().into_iter().map(Command::Watch))
            }
            Line::Watch { condition } => self.change([Command::Watch(condition.join(" ").parse()?)]),
            Line::Update { id, condition } => {
                let mut new: Watchpoint = condition.join(" ").parse()?;
                new.on_hit = self.debugger.watchpoints()?.get(&id).map_or(new.on_hit, |old| old.on_hit);
                self.change([Command::Update(id, new)])
            }
            Line::Unwatch { id } => self.change([Command::Unwatch(id)]),
            Line::Watchpoints => self.change([]),
            Line::Hits => self.hits(),
            Line::Tensors => self.tensors(),
            Line::View(view) => self.view(&view),
            Line::Status => self.status(),
            Line::Help(text) => Ok(Answer { json: json!({ "help": text }), text }),
            Line::Quit => return Ok(None),
        };
        answer.map(Some)
    }

    fn send(&mut self, command: Command) -> Result<Option<u64>> {
        match &self.live {
            Some(live) => live.send(&mut self.debugger, command),
            None => Ok(self.debugger.send(command)?),
        }
    }

    /// Sends a command that moves execution, and reports the step where it stopped and the hits there.
    fn advance(&mut self, command: Command) -> Result<Answer> {
        self.send(command)?;
        let mut answer = self.status()?;
        answer.json["hits"] = json!([]);
        if self.debugger.metadata()?.phase == Phase::Waiting {
            let mut hits = self.hits()?;
            if hits.json["hits"] != answer.json["hits"] {
                answer.text = format!("{}\n{}", answer.text, hits.text);
                answer.json["hits"] = hits.json["hits"].take();
            }
        }
        Ok(answer)
    }

    /// Changes the watchpoints, and lists them.
    fn change(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<Answer> {
        let set = commands.into_iter().filter_map(|it| self.send(it).transpose()).collect::<Result<Vec<_>>>()?;
        let watchpoints = self.debugger.watchpoints()?;
        Ok(Answer {
            text: table_or(render::watchpoint_table(&watchpoints), "No watchpoints are set."),
            json: json!({ "set": set, "watchpoints": render::watchpoints_json(&watchpoints) }),
        })
    }

    fn status(&self) -> Result<Answer> {
        let metadata = self.debugger.metadata()?;
        let mut json = render::metadata_json(&metadata);
        json["live"] = self.live.is_some().into();
        let text = match metadata.phase {
            Phase::Pending => "pending: no trainer is recording".into(),
            _ => text::escape(render::metadata_text(&metadata)),
        };
        Ok(Answer { text, json })
    }

    /// The step at which the trainer or the replay is paused.
    fn step(&self) -> Result<u64> {
        match self.debugger.metadata()? {
            Metadata { phase: Phase::Waiting, step, .. } => Ok(step),
            Metadata { phase, .. } => bail!("the state is {phase}, and this command needs it to be waiting"),
        }
    }

    fn hits(&mut self) -> Result<Answer> {
        let (step, hits, watchpoints) = (self.step()?, self.debugger.hits()?, self.debugger.watchpoints()?);
        self.saw_hit |= hits.iter().any(Hit::is_evidence);
        let rows = hits.iter().map(|hit| {
            let condition = watchpoints.get(&hit.watchpoint).map_or("(deleted)", |it| it.condition.name());
            let watchpoint = format!("{} {condition}", hit.watchpoint);
            [hit.rank.to_string(), render::node(&hit.name, hit.slot), watchpoint, render::measured(hit)]
        });
        let table = Table::new(&[">RANK", "NAME", "WATCHPOINT", "MEASURED"], rows);
        Ok(Answer {
            text: table_or(table, &format!("No hits at step {step}.")),
            json: json!({ "step": step, "hits": hits.iter().map(render::hit_json).collect::<Json>() }),
        })
    }

    fn tensors(&self) -> Result<Answer> {
        let step = self.step()?;
        let records = self.debugger.recordings().at(step)?;
        Ok(Answer {
            text: record_table(&records).to_string(),
            json: json!({ "step": step, "tensors": records.iter().map(record_json).collect::<Json>() }),
        })
    }

    fn view(&self, View { name, previous, slot, rank, options }: &View) -> Result<Answer> {
        let (id, recordings) = (TensorId::new(name).slot(*slot).rank(*rank), self.debugger.recordings());
        let record = if *previous { self.debugger.view_previous(id) } else { self.debugger.view(id) }?;
        tensor::view(recordings, &record, record_before(recordings, &record)?.as_ref(), options)
    }
}

fn run_command(goal: &[String]) -> Result<Command> {
    const USAGE: &str = "write `run`, `run N`, `run -1` or `run to NODE`";
    Ok(match goal {
        [] => Command::Run(1),
        [steps] => Command::Run(steps.parse().ok().context(USAGE)?),
        [to, node] if to == "to" => Command::RunTo(node.clone()),
        _ => bail!(USAGE),
    })
}

fn table_or(table: Table, empty: &str) -> String {
    if table.is_empty() { empty.into() } else { table.to_string() }
}
