//! `place`.

use std::fs;

use super::*;

pub const TOPOLOGY: &str = "
resource = [{ name = 'a', level = 'computer' }, { name = 'b', level = 'computer' }]
folder = [{ path = 'run', on = ['b'] }]
affinity = [{ dataset = 'd', shards = [0], on = ['b'], hard = true }]
";

#[test]
fn stores_a_topology_and_shows_the_plan() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    fs::write(dir.join("d.txt"), "1 1:0.5\n0 2:1\n").unwrap();
    fs::write(dir.join("good.toml"), TOPOLOGY).unwrap();
    fs::write(dir.join("bad.toml"), TOPOLOGY.replace("computer", "laptop")).unwrap();
    lastgood(dir, "place run --topology good.toml", 2);
    assert!(!dir.join("run").exists());

    lastgood(dir, "import run d.txt --page-size 1", 0);
    assert_has(&lastgood(dir, "place run --topology good.toml", 0).0, &["d on 2 ranks: 50.0% of the bytes are local"]);
    assert_has(&lastgood(dir, "place run --topology bad.toml", 2).1, &["bad.toml, line 2", "no level laptop"]);
    let plan = &report(dir, "place run --dataset d", 0)["datasets"][0];
    assert_eq!(plan["local_share"], 0.5);
    assert_eq!([0, 1].map(|shard| &plan["shards"][shard]["rank"]), [1, 0]);
    assert_has(&lastgood(dir, "place run --world-size 3", 2).1, &["more shards"]);
}
