//! The forecast of slack.
