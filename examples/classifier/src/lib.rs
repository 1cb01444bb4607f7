//! The problem: on which of two interleaved spirals does a point of the unit square lie?

use std::f32::consts::PI;

/// Points along both spirals, each with 0 or 1.
pub fn spirals(count: u16) -> impl Iterator<Item = ([f32; 2], [f32; 1])> {
    (0..count).map(move |number| {
        let (along, spiral) = (f32::from(number) / f32::from(count), f32::from(number % 2));
        let (radius, angle) = (0.05 + 0.45 * along, PI * (3.0 * along + spiral));
        ([0.5 + radius * angle.cos(), 0.5 + radius * angle.sin()], [spiral])
    })
}
