//! Drains and upgrades, on a model of a site.

mod site;

use covey_shared::gateway::Input;
use covey_shared::rollout::Openings;
use covey_shared::trust::{Identity, Signed};
use covey_shared::upkeep::{Drain, Fault, Hold, Orders, Task, Upgrade};
use rand::RngExt;
use rand::seq::SliceRandom;

use self::site::{COUNT, Model, seconds};
use crate::Result;

fn begin(model: &mut Model, to: usize, route: &[usize], change: impl FnOnce(&mut Upgrade)) -> Result {
    let mut upgrade = model.upgrade(route);
    change(&mut upgrade);
    model.order(to, |orders| orders.set_upgrade(Some(upgrade))).map(drop)
}

fn resume(model: &mut Model, to: usize, change: impl FnOnce(&mut Upgrade)) -> Result {
    let mut upgrade = model.orders.as_ref().and_then(|orders| orders.upgrade.clone());
    if let Some(upgrade) = &mut upgrade {
        change(upgrade);
    }
    model.order(to, |orders| orders.set_upgrade(upgrade)).map(drop)
}

/// An operator who keeps changing their mind in a storm, and then calm. Gives the hooks run in the storm.
fn storm(seed: u64, is_sabotaged: bool) -> Result<usize> {
    let mut model = Model::new(seed, 2)?;
    (model.is_stormy, model.is_sabotaged) = (true, is_sabotaged);
    let mut route = [0, 1, 2, 3];
    for _ in 0..12 {
        let (to, chosen) = (model.rng.random_range(0..COUNT), model.rng.random_range(0..COUNT));
        let (id, is_off) = (model.id(chosen), model.nodes[chosen].back_at > model.now);
        model.nodes[chosen].hook_fails = model.rng.random_ratio(1, 8);
        route.shuffle(&mut model.rng);
        match model.rng.random_range(0..8) {
            0..4 => begin(&mut model, to, &route, |_| {})?,
            4 => resume(&mut model, to, |_| {})?,
            5 => drop(model.order(to, |orders| orders.set_upgrade(None))?),
            _ => resume(&mut model, to, |upgrade| {
                upgrade.skipped.insert(id);
                upgrade.absent.extend(is_off.then_some(id));
            })?,
        }
        let length = seconds(model.rng.random_range(1..30));
        model.run(length)?;
    }
    let in_the_storm = model.hooks.len();

    model.is_stormy = false;
    model.nodes.iter_mut().for_each(|node| node.hook_fails = false);
    model.run(seconds(15))?;
    model.order(0, |orders| orders.set_upgrade(None))?;
    model.run(seconds(45))?;
    model.hooks.clear();
    begin(&mut model, 0, &route, |_| {})?;
    model.run(seconds(150))?;
    assert_eq!(model.hooks, route, "seed {seed}");
    assert!(model.nodes.iter().all(|node| node.status.stage.is_none()), "seed {seed}");
    let activity = model.activity;
    model.run(seconds(30))?;
    assert_eq!(model.activity, activity, "seed {seed}: the site does not fall silent");
    Ok(in_the_storm)
}

#[test]
fn two_gateways_are_never_down_at_once_and_every_one_is_upgraded_in_the_end() -> Result {
    let range = std::env::var("COVEY_SEEDS").unwrap_or_else(|_| "0..40".into());
    let (first, end) = range.split_once("..").ok_or("COVEY_SEEDS must look like 0..1000")?;
    let (first, end): (u64, u64) = (first.parse()?, end.parse()?);
    let seeds = end.saturating_sub(first);
    let run = |seed| storm(seed, false).map_err(|error| format!("seed {seed}: {error}"));
    let hooks = (first..end).map(run).sum::<std::result::Result<usize, _>>()?;
    println!("{hooks} hooks were run in {seeds} storms");
    assert!(hooks as u64 > seeds, "the storms let only {hooks} hooks run");
    Ok(())
}

#[test]
fn the_model_notices_when_gateways_hide_that_they_are_down() {
    let error = (0..40).find_map(|seed| storm(seed, true).err());
    assert!(error.is_some_and(|error| error.to_string().contains("goes down while")));
}

#[test]
fn a_failed_hook_halts_the_upgrade_until_it_is_resumed_or_skipped() -> Result {
    let mut model = Model::new(1, 2)?;
    model.nodes[3].hook_fails = true;
    begin(&mut model, 0, &[2, 3, 0], |_| {})?;
    model.run(seconds(120))?;
    model.stop(3, seconds(2), true);
    model.run(seconds(30))?;
    let status = &model.nodes[3].status;
    let fault = Fault::Command(Task::Hook, "exited with code 1".into());
    assert!(status.is_draining() && status.halt.as_ref().is_some_and(|halt| halt.fault == fault));
    assert_eq!(model.hooks, [2, 3]);

    resume(&mut model, 0, |_| {})?;
    model.run(seconds(60))?;
    assert_eq!(model.hooks, [2, 3, 3]);
    let failed = model.id(3);
    resume(&mut model, 0, |upgrade| _ = upgrade.skipped.insert(failed))?;
    model.run(seconds(60))?;
    assert_eq!(model.hooks, [2, 3, 3, 0]);
    Ok(())
}

#[test]
fn a_gateway_that_comes_back_too_late_leaves_the_upgrade_halted() -> Result {
    let mut model = Model::new(1, 2)?;
    begin(&mut model, 0, &[2, 3], |_| {})?;
    model.run(seconds(1))?;
    while model.nodes[2].back_at < model.now && model.now < seconds(60) {
        model.run(seconds(1))?;
    }
    model.nodes[2].back_at += seconds(60);
    model.run(seconds(150))?;
    let halt = model.nodes[0].status.halt.clone().ok_or("it has not halted")?;
    assert_eq!((halt.gateway, halt.fault, &model.hooks[..]), (model.id(2), Fault::Gone, &[2][..]));
    resume(&mut model, 0, |_| {})?;
    model.run(seconds(60))?;
    assert_eq!(model.hooks, [2, 3]);
    Ok(())
}

#[test]
fn a_gateway_waits_for_its_window_for_the_others_and_for_another_broker() -> Result {
    let hold = |model: &mut Model| {
        model.run(seconds(20))?;
        Result::Ok(model.nodes[0].status.hold.clone().filter(|_| model.hooks.is_empty()))
    };
    let mut model = Model::new(1, 2)?;
    let other_host = model.id(1);
    model.tell(0, Input::Calendar(Openings { download: true, switch: false }, None));
    begin(&mut model, 0, &[0], |_| {})?;
    assert_eq!(hold(&mut model)?, Some(Hold::Window));
    model.stop(1, seconds(60), true);
    model.run(seconds(5))?;
    resume(&mut model, 0, |upgrade| upgrade.urgent = true)?;
    assert_eq!(hold(&mut model)?, Some(Hold::Away(other_host)));
    resume(&mut model, 0, |upgrade| _ = upgrade.absent.insert(other_host))?;
    assert_eq!(hold(&mut model)?, Some(Hold::Broker(model.id(0))));
    model.run(seconds(40))?;
    assert_eq!(model.hooks, [0]);

    let mut model = Model::new(1, 1)?;
    let host = model.id(0);
    begin(&mut model, 0, &[0, 1], |_| {})?;
    assert_eq!(hold(&mut model)?, Some(Hold::Broker(host)));
    resume(&mut model, 0, |upgrade| upgrade.sole_broker = Some(host))?;
    model.run(seconds(60))?;
    assert_eq!(model.hooks, [0, 1]);
    Ok(())
}

#[test]
fn a_drain_reaches_a_gateway_that_was_away_and_only_the_operators_latest_word_counts() -> Result {
    let mut model = Model::new(1, 1)?;
    let id = model.id(3);
    let is_drained_after =
        |model: &mut Model| model.run(seconds(15)).map(|()| model.nodes[3].status.is_draining());
    model.stop(3, seconds(10), true);
    let drain = model.order(1, |orders| _ = orders.drained.insert(id, Drain::default()))?;
    assert!(is_drained_after(&mut model)?);
    (0..COUNT).for_each(|node| model.stop(node, seconds(1), true));
    assert!(is_drained_after(&mut model)?);

    model.order(1, |orders| orders.drained.clear())?;
    assert!(!is_drained_after(&mut model)?);
    let stranger = Identity::generate(&mut model.rng);
    let unauthorised = Signed::new(&Orders { generation: 9, ..(*drain).clone() }, &stranger)?;
    model.deliver(3, &drain);
    model.deliver(3, &unauthorised);
    assert!(!is_drained_after(&mut model)?);
    Ok(())
}
