//! covey's policy while it learns: the rule's scores, corrected by self-attention over the gateways.

use anyhow::Result;
use candle_core::{Device, Tensor, Var};
use covey_shared::placement::policy::by_rule;
use covey_shared::placement::policy::features::{Row, WIDTH};

use super::Learner;
use crate::network::Mlp;
use crate::network::attention::{self, Attention, ENCODED};
use crate::network::train::{Perceptron, matrix};
use crate::placement::site::{Question, Site};
use crate::reinforcement::ppo::{ActorCritic, Categorical};
use crate::seed::Random;

const HIDDEN: usize = 32;

pub struct Attentive {
    encoder: Perceptron,
    critic: Perceptron,
}

#[derive(Default)]
pub struct View {
    rows: Vec<Row>,
    scores: Vec<f32>,
    /// For the critic: the row that the rule would choose, and the mean row.
    summary: [Row; 2],
}

impl Attentive {
    pub fn new(random: &mut Random) -> Result<Self> {
        Ok(Self {
            encoder: Perceptron::new(&[WIDTH, HIDDEN, ENCODED], random)?,
            critic: Perceptron::new(&[2 * WIDTH, 64, 1], random)?,
        })
    }

    pub fn to_float(&self) -> Result<Attention<Mlp>> {
        Ok(Attention(self.encoder.to_mlp()?))
    }
}

impl ActorCritic for Attentive {
    type Observation = View;
    type Distribution = Categorical;

    fn policy(&self, views: &[&View]) -> Result<Categorical> {
        let most = views.iter().map(|view| view.rows.len()).max().unwrap_or(0);
        let (mut rows, mut scores, mut padding) = (Vec::new(), Vec::new(), Vec::new());
        for view in views {
            let end = rows.len() + most;
            rows.extend(&view.rows);
            scores.extend(&view.scores);
            padding.resize(rows.len(), 0.0);
            rows.resize(end, [0.0; WIDTH]);
            scores.resize(end, Categorical::MASKED);
            padding.resize(end, Categorical::MASKED);
        }
        let [scores, padding] =
            [scores, padding].map(|all| Tensor::from_vec(all, (views.len(), most), &Device::Cpu));
        let encoded = self.encoder.forward(&matrix(&rows)?)?.reshape((views.len(), most, ENCODED))?;
        Categorical::new(&(attention::forward(&encoded, &padding?)? + scores?)?)
    }

    fn value(&self, views: &[&View]) -> Result<Tensor> {
        let summaries: Vec<_> = views.iter().flat_map(|view| view.summary).collect();
        Ok(self.critic.forward(&matrix(&summaries)?.reshape((views.len(), 2 * WIDTH))?)?.squeeze(1)?)
    }

    fn variables(&self) -> Vec<Var> {
        [self.encoder.variables(), self.critic.variables()].concat()
    }
}

impl Learner for Attentive {
    fn observe(&self, _: &Site, question: &Question) -> View {
        by_rule(&question.work, &question.candidates).map_or_else(View::default, |choice| {
            let (rows, count) = (choice.rows, choice.scores.len() as f32);
            let mean = std::array::from_fn(|column| rows.iter().map(|row| row[column]).sum::<f32>() / count);
            View { summary: [rows[choice.index], mean], rows, scores: choice.scores }
        })
    }
}
