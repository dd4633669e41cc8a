//! Resources, affinities and the planner.

use lastgood::placement::{Affinity, Level, Thresholds, Universe};
use lastgood::{Error, Result, Run};
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;

use crate::support::{crash, fresh, layout, numbered, refused, write};

const RESOURCES: [(&str, Level, Option<&str>); 7] = [
    ("C", Level::Cluster, None),
    ("R1", Level::Rack, Some("C")),
    ("R2", Level::Rack, Some("C")),
    ("b", Level::Computer, Some("R1")),
    ("a", Level::Computer, Some("R1")),
    ("c", Level::Computer, Some("R2")),
    ("z", Level::Computer, None),
];
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

fn universe() -> Universe {
    let mut universe = Universe::new();
    for (name, level, parent) in RESOURCES {
        universe.add(name, level, "", parent).unwrap();
    }
    universe
}

fn intersect(sets: &[&[&str]]) -> Vec<String> {
    let hard: Vec<_> = sets.iter().map(|set| Affinity::hard(set.iter().copied())).collect();
    universe().intersect(&hard).unwrap().unwrap().iter().map(|it| it.name.clone()).collect()
}

fn merge(soft: &[Affinity], share: f64) -> Result<String> {
    let mut thresholds = Thresholds::default();
    Level::ALL.iter().try_for_each(|&level| thresholds.set(level, share))?;
    let merged = universe().merge(soft, &thresholds)?;
    Ok(merged
        .iter()
        .map(|it| format!("{} {}", it.resources.first().unwrap(), it.weight))
        .collect::<Vec<_>>()
        .join(", "))
}

/// Stores these lines, followed by the resources with children before their parents.
fn set(run: &Run, lines: &str) -> Result<()> {
    let tables = RESOURCES.iter().rev().map(|(name, level, parent)| {
        let parent = parent.map(|parent| format!("parent = '{parent}'")).unwrap_or_default();
        format!("[[resource]]\nname = '{name}'\nlevel = '{level}'\n{parent}\n")
    });
    let file = run.path().with_file_name("topology.toml");
    std::fs::write(&file, format!("{lines}\n{}", tables.collect::<String>())).unwrap();
    run.set_topology(Some(&file))
}

fn owners(run: &Run, world_size: u32) -> Vec<u32> {
    run.plan("d", world_size).unwrap().shards.iter().map(|shard| shard.rank).collect()
}

#[test]
fn a_resource_contains_itself_and_its_descendants() {
    let mut universe = universe();
    let pairs = [("R1", "a"), ("a", "a"), ("a", "R1"), ("R2", "a"), ("C", "z")];
    assert_eq!(pairs.map(|(outer, inner)| universe.contains(outer, inner)), [true, true, false, false, false]);
    assert_eq!(universe.at(Level::Computer).map(|it| &it.name).collect::<Vec<_>>(), ["b", "a", "c", "z"]);
    assert_eq!(universe.find("R1").unwrap().children, ["b", "a"]);
    assert_eq!(universe.find("y"), None);
    refused!(universe.add("a", Level::Core, "", None), Error::Invalid(_));
    refused!(universe.add("y", Level::Rack, "", Some("R1")), Error::Invalid(_));
}

#[test]
fn hard_affinities_intersect() {
    let sets: [&[&str]; 3] = [&["R1"], &["a", "b"], &["b"]];
    for order in ORDERS {
        assert_eq!(intersect(&order.map(|place| sets[place])), ["b"]);
    }
    assert_eq!(intersect(&[&["R1", "a"], &["a", "a"]]), ["a"]);
    assert_eq!(intersect(&[&["C"], &["R1", "a"]]), ["R1"]);
    assert!(intersect(&[&["R1"], &["c"]]).is_empty());
    assert_eq!(universe().intersect(&[Affinity::default(), Affinity::soft(1, ["a"])]).unwrap(), None);
}

#[test]
fn soft_affinities_merge_exactly() {
    let soft = [Affinity::soft(10, ["a", "b"]), Affinity::soft(30, ["c"])];
    assert_eq!(merge(&soft, 0.0).unwrap(), "a 10, b 10, c 30, R1 10, R2 30, C 40");
    assert_eq!(merge(&soft, 0.25).unwrap(), "c 30, R1 10, R2 30, C 40");
    assert_eq!(merge(&[Affinity::soft(16_777_219, ["a"])], 1.0).unwrap(), "a 16777219, R1 16777219, C 16777219");
    refused!(merge(&[Affinity::soft(u64::MAX, ["a"]), Affinity::soft(1, ["c"])], 0.0), Error::Overflow { .. });
    refused!(merge(&[Affinity::hard(["a"])], 0.0), Error::Invalid(_));
    refused!(merge(&soft, f64::NAN), Error::Invalid(_));
}

#[test]
fn this_computer_is_discovered_and_holds_what_it_imported() {
    let (_folder, run) = fresh();
    write(&run, "d", &numbered(24), &layout(64, 4));
    let before = run.plan("d", 2).unwrap();
    run.set_topology(None).unwrap();
    let run = crash(run);
    let topology = run.topology().unwrap();
    assert_eq!(topology.universe(), &Universe::discover().unwrap());
    assert!(topology.universe().contains(&before.ranks[0], &topology.universe().at(Level::Core).next().unwrap().name));
    assert_eq!(run.plan("d", 2).unwrap(), before);
    assert_eq!((before.local_share(), before.shards_of(1).len()), (1.0, 2));
}

#[test]
fn a_plan_obeys_hard_affinities_prefers_soft_ones_and_balances() {
    let (_folder, run) = fresh();
    write(&run, "d", &numbered(24), &layout(64, 4));
    let soft = "{ dataset = 'd', shards = [0, 3], on = ['b'], weight = 1000000 }";
    set(&run, &format!("ranks = ['c', 'a']\naffinity = [{soft}]")).unwrap();
    assert_eq!(owners(&run, 2), [1, 0, 0, 1]);
    let hard = "{ dataset = 'd', shards = [0, 1, 2], on = ['R2'], hard = true }";
    set(&run, &format!("ranks = ['c', 'a']\naffinity = [{soft}, {hard}]")).unwrap();
    let run = crash(run);
    assert_eq!(owners(&run, 2), [0, 0, 0, 1]);
    set(&run, "ranks = ['c', 'a']\nfolder = [{ path = '.', on = ['z'] }, { path = 'run', on = ['R1'] }]").unwrap();
    assert_eq!(run.plan("d", 2).unwrap().local_share(), 0.5);
}

#[test]
fn shards_in_other_folders_are_read_where_they_lie() {
    let (folder, run) = fresh();
    let disks = ["one", "two", "two", "one"].map(|name| folder.path().join(name));
    write(&run, "d", &numbered(4000), &layout(12_000, 4).shard_dirs(disks));
    set(&run, "ranks = ['c', 'a']\nfolder = [{ path = 'one', on = ['a'] }, { path = 'two', on = ['c'] }]").unwrap();
    assert_eq!((owners(&run, 2), run.plan("d", 2).unwrap().local_share()), (vec![1, 0, 0, 1], 1.0));
}

#[test]
fn a_plan_that_cannot_be_made_names_the_cause() {
    let (_folder, run) = fresh();
    write(&run, "d", &numbered(9), &layout(64, 4));
    set(&run, "ranks = ['c', 'a']\naffinity = [{ dataset = 'd', on = ['R1'], hard = true }]").unwrap();
    let causes = ["at least 1", "needs hard {R1}", "rank 0 on c", "places 2 of", "smaller pages", "more shards"];
    for (world_size, cause) in (0..).zip(causes) {
        refused!(run.plan("d", world_size), Error::Invalid(text) if text.contains(cause));
    }
}

#[test]
fn a_bad_file_gives_its_line_and_changes_nothing() {
    let (_folder, run) = fresh();
    write(&run, "d", &numbered(24), &layout(64, 4));
    set(&run, "\u{feff}ranks = ['c', 'a']\r").unwrap();
    let before = run.plan("d", 2).unwrap();
    for (line, cause) in [
        ("rank = []", "unknown field"),
        ("ranks = ['y']", "no resource y"),
        ("thresholds = { rack = 2 }", "from 0 to 1"),
        ("affinity = [{ dataset = 'e', on = ['a'], hard = true }]", "no data set e"),
        ("affinity = [{ dataset = 'd', shards = [4], on = ['a'], hard = true }]", "no shard 4"),
        (
            "affinity = [{ dataset = 'd', on = ['R1'], hard = true }, { dataset = 'd', on = ['c'], hard = true }]",
            "hard {R1} and hard {c}",
        ),
    ] {
        refused!(set(&run, &format!("\n{line}")), Error::Input { line: Some(2), detail, .. } if detail.contains(cause));
    }
    assert_eq!(run.plan("d", 2).unwrap(), before);
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_intersection_equals_brute_force_in_every_order(
        sets in prop::array::uniform3(subsequence(RESOURCES.map(|it| it.0).to_vec(), 0..=4)),
    ) {
        let universe = universe();
        let within = |name| sets.iter().all(|set| set.iter().any(|member| universe.contains(member, name)));
        let mut met: Vec<_> = RESOURCES.iter().filter(|it| within(it.0)).map(|it| (it.1, it.0)).collect();
        met.sort();
        let coarsest = |name: &&str| !met.iter().any(|other| other.1 != *name && universe.contains(other.1, name));
        let expected: Vec<_> = met.iter().map(|it| it.1).filter(coarsest).collect();
        for order in ORDERS {
            prop_assert_eq!(&intersect(&order.map(|place| &sets[place][..])), &expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn the_ranks_together_read_each_row_once(rows in 24..100u32, shards in 1..=8usize, weight in 0..5000u64) {
        let (_folder, run) = fresh();
        write(&run, "d", &numbered(rows), &layout(64, shards));
        set(&run, &format!("affinity = [{{ dataset = 'd', shards = [0], on = ['R1'], weight = {weight} }}]")).unwrap();
        let reader = Run::open_readonly(run.path()).unwrap();
        for world_size in 1..=shards as u32 {
            let mut seen = Vec::new();
            for rank in 0..world_size {
                let part = [&run, &reader][rank as usize % 2].dataset_part("d", rank, world_size).unwrap();
                prop_assert!(part.rows() > 0);
                seen.extend(part.pages().flat_map(|page| page.unwrap().view().info.labels.clone()));
            }
            seen.sort_by(f32::total_cmp);
            prop_assert_eq!(seen, numbered(rows).info.labels);
            refused!(run.dataset_part("d", world_size, world_size), Error::Invalid(_));
        }
    }
}
