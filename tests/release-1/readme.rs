use lastgood::{Run, State, TensorView, Which};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let run = Run::open(folder.path())?;

    let (mut weights, mut done) = (vec![0f32; 3], 0);
    if let Some(checkpoint) = run.resume(Which::Newest)? {
        weights = checkpoint.tensor("weights")?.to_vec()?;
        done = checkpoint.step();
    }
    for step in done + 1..=100 {
        weights.iter_mut().for_each(|weight| *weight += 0.1 * (1.0 - *weight));
        run.log(step, [("loss", f64::from(1.0 - weights[0]))])?;
        if step % 10 == 0 {
            run.commit_async(step, State::new().put("weights", TensorView::vector(&weights)))?;
        }
    }
    assert_eq!(run.steps()?.len(), 10);
    Ok(run.close()?)
}
