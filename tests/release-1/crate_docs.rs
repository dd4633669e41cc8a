fn example(path: &std::path::Path) -> lastgood::Result<()> {
    use lastgood::{Run, State, TensorView, Which};

    let run = Run::open(path)?;
    let mut weights = vec![0f32; 4];
    let mut done = 0;
    if let Some(checkpoint) = run.resume(Which::Newest)? {
        weights = checkpoint.tensor("weights")?.to_vec()?;
        done = checkpoint.step();
    }
    for step in done + 1..=10 {
        weights[0] += 0.5;
        run.log(step, [("loss", 1.0 / step as f64)])?;
        run.commit(step, State::new().put("weights", TensorView::vector(&weights)))?;
    }
    run.close()?;
    Ok(())
}
