fn example() -> lastgood::Gc {
    let mut gc = lastgood::Gc::default();
    gc.retention = lastgood::Retention::new().keep_last(3);
    gc.dry_run = true;
    gc
}
