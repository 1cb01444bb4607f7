//! Simulates, trains, exports and evaluates covey's models.
