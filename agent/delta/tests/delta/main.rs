#![allow(clippy::unwrap_used, clippy::precedence)]

mod damage;
mod round_trips;
mod samples;
