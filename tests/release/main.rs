//! The first release's Rust examples, frozen in `tests/release-1/`, must compile and work with this build.

// A newer clippy may dislike the frozen code, which cannot be changed to please it.
#![allow(clippy::all)]

mod readme {
    include!("../release-1/readme.rs");

    /// The program checks its own checkpoints.
    #[test]
    fn the_program_runs() {
        main().unwrap();
    }
}

mod crate_docs {
    use lastgood::{Run, Which};

    include!("../release-1/crate_docs.rs");

    #[test]
    fn the_example_trains_and_a_second_start_repeats_nothing() -> lastgood::Result<()> {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            example(folder.path())?;
            let run = Run::open_readonly(folder.path())?;
            assert_eq!(run.steps()?, Vec::from_iter(1..=10));
            assert_eq!(run.load(Which::Newest)?.tensor("weights")?.to_vec::<f32>()?, [5.0, 0.0, 0.0, 0.0]);
            assert_eq!(run.scalars("loss")?.values, Vec::from_iter((1..=10).map(|step| 1.0 / f64::from(step))));
        }
        Ok(())
    }
}

mod gc_docs {
    use lastgood::{Run, State};

    include!("../release-1/gc_docs.rs");

    #[test]
    fn the_example_is_a_dry_run_that_would_keep_three_checkpoints() -> lastgood::Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let run = Run::open(folder.path())?;
        (1..=5).try_for_each(|step| run.commit(step, State::new()))?;
        run.close()?;

        let mut gc = example();
        for expected in [&[1, 2, 3, 4, 5][..], &[3, 4, 5]] {
            Run::gc(folder.path(), &gc)?;
            assert_eq!(Run::open_readonly(folder.path())?.steps()?, expected);
            gc.dry_run = false;
        }
        Ok(())
    }
}
