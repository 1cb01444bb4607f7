//! The scale on which amounts and times reach the slack and peer models.

/// Maps 0 to `top` onto 0 to 1, so that small and large values keep the same relative precision.
pub struct LogScale {
    pub top: f32,
}

impl LogScale {
    pub fn squeeze(&self, value: f32) -> f32 {
        value.min(self.top).ln_1p() / self.top.ln_1p()
    }

    /// From `-top` to `top`, with zero at 0.5.
    pub fn squeeze_signed(&self, value: f32) -> f32 {
        0.5 + self.squeeze(value.abs()).copysign(value) / 2.0
    }

    pub fn stretch(&self, squeezed: f32) -> f32 {
        (squeezed * self.top.ln_1p()).exp_m1().max(0.0)
    }
}
