//! Shards in other folders, and views of some shards.

use std::fs;
use std::path::Path;

use lastgood::memory::Group;
use lastgood::{Error, Run};

use crate::support::{crash, fresh, layout, numbered, packs, refused, write};

fn files(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

#[test]
fn shards_go_round_their_folders_and_stay_there_when_the_run_moves() {
    let (folder, run) = fresh();
    let dirs = ["a/new", "b"].map(|name| folder.path().join(name));
    write(&run, "d", &numbered(2000), &layout(8192, 3).shard_dirs(&dirs));
    assert_eq!(write(&run, "tiny", &numbered(2), &layout(8192, 2)).shard_paths(), [None, None]);
    run.close().unwrap();
    fs::rename(run.path(), folder.path().join("moved")).unwrap();
    let data = Run::open(folder.path().join("moved")).unwrap().dataset("d").unwrap();
    let paths: Vec<_> = data.shard_paths().into_iter().flatten().collect();
    assert_eq!(paths.iter().map(|path| path.parent().unwrap()).collect::<Vec<_>>(), [&dirs[0], &dirs[1], &dirs[0]]);
    assert_eq!(data.pages().map(|page| page.unwrap().view().rows()).sum::<usize>(), 2000);
    fs::remove_file(&paths[1]).unwrap();
    refused!(data.page(1), Error::Damaged { detail, .. } if detail.contains(paths[1].to_str().unwrap()));
}

#[test]
fn an_unfinished_shard_is_removed_by_its_own_run_only() {
    let (folder, run) = fresh();
    let dir = folder.path().join("disk");
    let mut writer = run.create_dataset("d", &layout(8192, 1).extra_buffers(0).shard_dirs([&dir])).unwrap();
    writer.push(numbered(2000).view()).unwrap();
    let link = packs(&run).remove(0);
    let target = fs::read_link(&link).unwrap();

    let (_other_folder, copy) = fresh();
    std::os::unix::fs::symlink(&target, copy.path().join("packs").join(link.file_name().unwrap())).unwrap();
    assert_eq!((packs(&crash(copy)).len(), files(&dir)), (0, 1));

    drop(writer);
    assert_eq!((packs(&run).len(), files(&dir)), (0, 0));

    // What a kill would have left.
    fs::write(&target, "part of a page").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    assert_eq!((packs(&crash(run)).len(), files(&dir)), (0, 0));
}

#[test]
fn a_view_covers_only_its_shards() {
    let (_folder, run) = fresh();
    let mut rows = numbered(10);
    rows.info.qids = vec![1, 1, 2, 2, 2, 2, 2, 3, 3, 3];
    let data = write(&run, "d", &rows, &layout(64, 3));
    assert_eq!(data.groups().unwrap(), [0, 2, 7, 10]);
    let view = data.with_shards(&[2, 0]).unwrap();
    let labels = [0.0, 1.0, 2.0, 6.0, 7.0, 8.0, 9.0];
    assert_eq!((view.rows(), view.entries(), view.columns()), (7, 14, 8));
    assert_eq!(view.info().unwrap().labels, labels);
    assert_eq!(view.groups().unwrap(), [0, 2, 3, 4, 7]);
    assert_eq!(data.with_shards(&[1]).unwrap().groups().unwrap(), [0, 3]);
    let places: Vec<_> = view.page_infos().iter().map(|page| (page.base_row, page.shard)).collect();
    assert_eq!(places, [(0, 0), (3, 2), (6, 0)]);
    assert_eq!(view.pages().map(|page| page.unwrap().view().base_row).collect::<Vec<_>>(), [0, 3, 6]);
    assert_eq!(view.page(1).unwrap().view().info.labels, labels[3..6]);
    let mut drawn = view.cursor(1).next_batch(100).unwrap().info.labels;
    drawn.sort_by(f32::total_cmp);
    assert_eq!(drawn, labels);

    refused!(view.cursor(1).restore(&data.cursor(1).state()), Error::Invalid(_));
    assert_eq!(data.with_shards(&[0, 1, 2]).unwrap().fingerprint(), data.fingerprint());
    refused!(view.page(3), Error::Unknown { .. });
    refused!(view.with_shards(&[1]), Error::Unknown { .. });
    refused!(data.with_shards(&[3]), Error::Unknown { .. });
    let empty = data.with_shards(&[]).unwrap();
    assert_eq!((empty.rows(), empty.pages().count(), empty.groups().unwrap()), (0, 0, vec![]));
}

#[test]
fn a_reader_without_memory_fails_once_for_each_page() {
    let (_folder, run) = fresh();
    let data = write(&run, "d", &numbered(10), &layout(64, 3));
    run.counters().unwrap().set_limit(Group::Host, 8);
    let refusals: Vec<_> = data.pages().take(9).map(|page| matches!(page, Err(Error::Limit { .. }))).collect();
    assert_eq!(refusals, [true; 4]);
}
