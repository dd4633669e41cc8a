//! Power cuts during the migration of format 1's fixture.

use std::fs;

use fastrand::Rng;

use super::disk::{Cut, Node, Nodes};
use super::seam::Simulated;
use super::{read_only, scratch, seeds};
use crate::format::golden::fixtures;
use crate::migrations::fixtures::{files, transcript};
use crate::migrations::{STEPS, migrate};
use crate::store::Open;

#[test]
fn no_crash_in_a_migration_loses_anything() {
    let (folder, expected) = (scratch(), fs::read_to_string(fixtures(1).join("rust.txt")).unwrap());
    let disk = Simulated::new(Nodes { base: folder.path().join("work"), all: vec![Node::default()] });
    let dir = disk.dir("run");
    for (name, bytes) in files(&fixtures(1).join("rust")).into_iter().filter(|(name, _)| !name.ends_with("lock")) {
        let path = dir.root.join(name);
        dir.create_dirs(path.parent().unwrap()).unwrap();
        let file = dir.open(&path, Open::Create).unwrap();
        file.write_at(&bytes, 0).and_then(|()| file.sync()).unwrap();
        dir.sync_dir(path.parent().unwrap()).unwrap();
    }
    let disk = disk.noting_moments();
    migrate(&dir, &STEPS, false).unwrap();
    let (moments, mut crashes) = ([disk.take_moments(), vec![disk.0.lock().nodes.clone()]].concat(), 0);
    for seed in seeds(0..2) {
        let mut rng = Rng::with_seed(seed);
        for (index, nodes) in moments.iter().enumerate() {
            let (cut, base) = (Cut::any(&mut rng), folder.path().join("after"));
            fs::create_dir_all(base.join("run")).unwrap();
            let disk = Simulated::new(nodes.after(cut, base.clone(), &mut rng));
            let is_whole =
                || transcript::contents(&read_only(&disk, "run").unwrap()).lines().eq(expected.lines().skip(1));
            assert!(is_whole(), "seed {seed}, moment {index}, a cut of kind {cut:?}");
            migrate(&disk.dir("run"), &STEPS, false).unwrap();
            assert!(is_whole(), "seed {seed}, moment {index}, a cut of kind {cut:?}, and the migration again");
            fs::remove_dir_all(base).unwrap();
            crashes += 1;
        }
    }
    println!("{crashes} crashes");
    assert!(crashes > 20);
}
