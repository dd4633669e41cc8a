//! Which nodes a watchpoint applies to.

use lastgood::debugger::Watchpoint;

use crate::support::*;

#[test]
fn conditions_and_scopes_select_nodes() {
    let nodes = [
        ("enc.fc.weight", "Parameter"),
        ("enc.fc.bias", ""),
        ("enc.norm.running_mean", "Parameter"),
        ("moments.enc.fc.weight", "Parameter"),
        ("Gradients/enc.fc.weight", ""),
        ("gradients/act", "ReLU"),
        ("enc/act", "Tanh"),
        ("encoder/relu1", ""),
    ];
    let (_folder, run) = fresh();
    run.record(1, nodes.map(|(name, op)| tensor(name, &[1.0]).op(op))).unwrap();
    let records = run.timeline().recordings().at(1).unwrap();
    let selected = |text| (0..nodes.len()).filter(|&index| point(text).selects(&records[index])).collect::<Vec<_>>();
    assert_eq!(selected("tensor_overflow").len(), nodes.len());
    assert_eq!(selected("weight_overflow"), [0, 1]);
    assert_eq!(selected("gradient_exploding"), [4, 5]);
    assert_eq!(selected("activation_range:max_min_gt=1"), [6, 7]);
    assert_eq!(selected("tensor_overflow@enc"), [0, 1, 2, 4, 6]);
    assert_eq!(selected("tensor_overflow@enc.fc.bias, encoder/"), [1, 7]);
    assert_eq!(selected("tensor_overflow@op=tanh"), [6]);
    let replay = run.timeline().replay(&[point("tensor_overflow"), point("tensor_overflow@decoder")]).unwrap();
    assert_eq!(replay.unmatched_watchpoints, [2]);
}

#[test]
fn the_recommended_set_finds_each_usual_fault_and_spares_healthy_tensors() {
    let (_folder, run) = fresh();
    Watchpoint::recommended().into_iter().for_each(|point| _ = run.watch(point).unwrap());
    let weight = |name, data| tensor(name, data).op("Parameter");
    let still = || [weight("stuck.weight", &[1.0]), tensor("frozen.weight", &[1.0]).op("FrozenParameter")];
    run.record(0, [weight("zero.bias", &[0.0]), weight("fine.weight", &[1.0])].into_iter().chain(still())).unwrap();
    run.record(1, [weight("zero.bias", &[1.0]), weight("fine.weight", &[1.5])].into_iter().chain(still())).unwrap();
    let others = [
        tensor("gradients/a", &[1e-10]),
        tensor("gradients/fine", &[1e-8]),
        tensor("nan", &[NAN]),
        tensor("flagged", &[1.0]).overflowed(true),
        tensor("a/tanh", &[1.0, -1.0]),
        tensor("a/sigmoid", &[0.0, 1.0]),
        tensor("a/relu", &[0.0]),
        tensor("fine/tanh", &[1.0, 0.5]),
        tensor("fine/sigmoid", &[1.0, 0.5]),
        tensor("fine/relu", &[0.0, 0.5]),
    ];
    run.record(1, others).unwrap();
    let hits: Vec<_> = live_hits(&run).iter().map(|hit| format!("{} {}", hit.name, hit.watchpoint)).collect();
    assert_eq!(
        hits.join(", "),
        "zero.bias 1, zero.bias 2, zero.bias 3, stuck.weight 4, stuck.weight 5, gradients/a 6, nan 2, nan 7, \
         flagged 8, a/tanh 9, a/sigmoid 10, a/relu 2, a/relu 11"
    );
}
