//! The training job, which runs as a child process and prints the number of each step that it takes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, bail};
use fastrand::Rng;
use lastgood::debugger::StreamKind;
use lastgood::pages::Dataset;
use lastgood::session::Sessions;
use lastgood::{Options, Run, Value, Which};

use super::model::{DROPOUT, HIDDEN, LEARNING_RATE, Model, Params, Shape};

pub const STEPS: u64 = 1200;
pub const COMMIT_EVERY: u64 = 50;
pub const TRAIN: &str = "train";
pub const HELD_OUT: &str = "held_out";
pub const ACCURACY: &str = "held_out_accuracy";
const BATCH_ROWS: usize = 32;
const SEED: u64 = 7;

/// Where a job keeps its run.
pub struct Job {
    pub path: PathBuf,
    pub mirror: Option<PathBuf>,
}

impl Job {
    /// Opens the run with the job's settings as its config.
    pub fn open(&self) -> Result<Run> {
        let config = Value::map([
            ("hidden", Value::Int(HIDDEN as i64)),
            ("dropout", Value::Float(DROPOUT)),
            ("learning_rate", Value::Float(LEARNING_RATE)),
            ("batch_rows", Value::Int(BATCH_ROWS as i64)),
        ]);
        Ok(self.mirror.iter().fold(Options::new().config(config), Options::mirror).open(&self.path)?)
    }
}

/// Trains from the newest checkpoint to the last step. At `hold_at` it waits to be killed.
pub fn train(job: &Job, hold_at: Option<u64>) -> Result<()> {
    let run = job.open()?;
    let (train, held_out) = (run.dataset(TRAIN)?, run.dataset(HELD_OUT)?);
    let last_class = [train.info()?.labels, held_out.info()?.labels].concat().into_iter().fold(0.0, f32::max);
    let shape = Shape { columns: train.columns().max(held_out.columns()) as usize, classes: last_class as usize + 1 };
    let notices = run.stream(StreamKind::Data);

    let (mut rng, mut cursor) = (Rng::with_seed(SEED), train.cursor(SEED));
    let (mut model, mut done, mut evaluation) = (Model::new(shape, &mut rng), 0, None);
    if let Some(checkpoint) = run.resume(Which::Newest)? {
        (model, done) = (Model::restore(shape, &checkpoint)?, checkpoint.step());
        cursor.restore(checkpoint.value("cursor")?)?;
        rng.seed(checkpoint.value("rng")?.as_int().context("the checkpoint's rng is not a number")?.cast_unsigned());
        notices.put(done, Value::map([("event", "resumed")]))?;
        // A checkpoint's evaluation is logged after its commit, so the kill may have lost it.
        evaluation = Some(Evaluation::start(&run, done, &held_out));
    }

    for step in done + 1..=STEPS {
        let batch = cursor.next_batch(BATCH_ROWS)?;
        run.log(step, [("loss", model.train(step, batch.view(), &mut rng))])?;
        if cursor.row() == 0 {
            let epoch = Value::Int(cursor.epoch().cast_signed());
            notices.put(step, Value::map([("event", "epoch ended".into()), ("epoch", epoch)]))?;
        }
        if step % COMMIT_EVERY == 0 {
            // A resume repeats only its own checkpoint's evaluation, so this commit must include the previous one.
            evaluation.take().map_or(Ok(()), |evaluation| evaluation.log(&run))?;
            // These steps take less time than one request does, so the mirror is given time to keep up.
            job.mirror.as_ref().map_or(Ok(()), |_| run.flush_mirror())?;
            let state = model.state()?.set("cursor", cursor.state());
            run.commit_async(step, state.set("rng", Value::Int(rng.get_seed().cast_signed())))?;
            evaluation = Some(Evaluation::start(&run, step, &held_out));
        }
        writeln!(io::stdout(), "{step}")?;
        if hold_at == Some(step) {
            // The read ends only if the supervisor has gone, and then nobody is left to kill this process.
            io::stdin().read_line(&mut String::new())?;
            run.abort()?;
            bail!("the demo that started this trainer has ended");
        }
    }
    evaluation.map_or(Ok(()), |evaluation| evaluation.log(&run))?;
    Ok(run.close()?)
}

/// Scores the last commit's weights on another thread, while training goes on.
struct Evaluation {
    step: u64,
    thread: JoinHandle<Result<(f64, f64)>>,
}

impl Evaluation {
    fn start(run: &Run, step: u64, rows: &Dataset) -> Self {
        let (sessions, rows) = (run.sessions().clone(), rows.clone());
        Evaluation { step, thread: thread::spawn(move || evaluate(&sessions, &rows)) }
    }

    fn log(self, run: &Run) -> Result<()> {
        let (loss, accuracy) = self.thread.join().map_err(|_| anyhow!("the evaluation's thread panicked"))??;
        Ok(run.log(self.step, [("held_out_loss", loss), (ACCURACY, accuracy)])?)
    }
}

/// The mean loss and the accuracy. A new session waits for a commit under way, and sees its tensors.
fn evaluate(sessions: &Sessions, rows: &Dataset) -> Result<(f64, f64)> {
    let session = sessions.start()?;
    let weights =
        Params::read(|name| Ok(session.get(name)?.with_context(|| format!("the session has no {name}"))?.to_vec()?))?;
    let (mut loss, mut correct) = (0.0, 0);
    for page in rows.pages() {
        let score = weights.score(page?.view());
        (loss, correct) = (loss + score.0, correct + score.1);
    }
    sessions.end(session.id())?;
    Ok((loss / rows.rows() as f64, correct as f64 / rows.rows() as f64))
}
