//! The priority of patches.

use covey_models::patch::{run, workload};
use covey_models::seed::{self, Purpose};
use covey_shared::patches::Weights;

#[test]
fn covey_keeps_most_of_greedys_gain_for_under_half_its_bytes() {
    let classifiers = workload::draw(60, &mut seed::random(7, Purpose::Evaluation));
    let (greedy, covey) = (run(&classifiers, None), run(&classifiers, Some(&Weights::default())));
    assert!(
        covey[0].1 >= 0.9 * greedy[0].1 && covey[1].1 <= 0.5 * greedy[1].1,
        "{covey:?} against {greedy:?}"
    );
}
