//! A classifier with one hidden layer and dropout, and the Adam optimiser.

use fastrand::Rng;
use lastgood::pages::{Entry, PageView};
use lastgood::{Result, State, TensorView};

pub const HIDDEN: usize = 32;
pub const DROPOUT: f64 = 0.2;
pub const LEARNING_RATE: f64 = 0.005;

const NAMES: [&str; 4] = ["hidden.weight", "hidden.bias", "output.weight", "output.bias"];

/// The model's input and output sizes, which depend on the data.
#[derive(Clone, Copy)]
pub struct Shape {
    pub columns: usize,
    pub classes: usize,
}

impl Shape {
    fn tensors(self) -> [Vec<usize>; 4] {
        [vec![self.columns, HIDDEN], vec![HIDDEN], vec![self.classes, HIDDEN], vec![self.classes]]
    }
}

/// One number for each parameter, in the order of `NAMES`: the weights, their gradient, or one of Adam's moments.
pub struct Params([Vec<f32>; 4]);

impl Params {
    fn zeros(shape: Shape) -> Self {
        Params(shape.tensors().map(|axes| vec![0.0; axes.iter().product()]))
    }

    /// Fetches each tensor by its name.
    pub fn read(mut fetch: impl FnMut(&str) -> anyhow::Result<Vec<f32>>) -> anyhow::Result<Self> {
        let [a, b, c, d] = NAMES.map(&mut fetch);
        Ok(Params([a?, b?, c?, d?]))
    }

    /// The loss summed over the rows, and how many of them are classified correctly.
    pub fn score(&self, rows: PageView<'_>) -> (f64, u64) {
        let (mut loss, mut correct) = (0.0, 0);
        for (row, &label) in rows.iter().zip(&rows.info.labels) {
            let (_, log_probs) = self.forward(row, &[1.0; HIDDEN]);
            let own = log_probs[label as usize];
            loss -= f64::from(own);
            correct += u64::from(log_probs.iter().filter(|&&other| other < own).count() == log_probs.len() - 1);
        }
        (loss, correct)
    }

    /// The hidden units, scaled by `mask`, and the logarithm of each class's probability.
    fn forward(&self, row: &[Entry], mask: &[f32; HIDDEN]) -> ([f32; HIDDEN], Vec<f32>) {
        let [hidden_weight, hidden_bias, output_weight, output_bias] = &self.0;
        let mut sums: [f32; HIDDEN] = std::array::from_fn(|unit| hidden_bias[unit]);
        for entry in row {
            add_scaled(&mut sums, &hidden_weight[entry.index as usize * HIDDEN..], entry.value);
        }
        let hidden: [f32; HIDDEN] = std::array::from_fn(|unit| sums[unit].max(0.0) * mask[unit]);
        let dot = |weights: &[f32]| weights.iter().zip(&hidden).map(|(weight, unit)| weight * unit).sum::<f32>();
        let logits: Vec<f32> = output_weight.chunks(HIDDEN).zip(output_bias).map(|(w, bias)| dot(w) + bias).collect();
        let largest = logits.iter().copied().fold(f32::MIN, f32::max);
        let log_total = logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln();
        (hidden, logits.iter().map(|logit| logit - largest - log_total).collect())
    }
}

/// The weights, with Adam's two moments.
pub struct Model {
    shape: Shape,
    weights: Params,
    mean: Params,
    square: Params,
}

impl Model {
    pub fn new(shape: Shape, rng: &mut Rng) -> Self {
        let mut weights = Params::zeros(shape);
        weights.0.iter_mut().flatten().for_each(|weight| *weight = (rng.f32() - 0.5) * 0.2);
        Model { shape, weights, mean: Params::zeros(shape), square: Params::zeros(shape) }
    }

    /// Restores the model from a checkpoint of its [`Model::state`].
    pub fn restore(shape: Shape, checkpoint: &lastgood::Checkpoint) -> anyhow::Result<Self> {
        let read = |prefix: &str| Params::read(|name| Ok(checkpoint.tensor(&format!("{prefix}{name}"))?.to_vec()?));
        Ok(Model { shape, weights: read("")?, mean: read("adam.mean.")?, square: read("adam.square.")? })
    }

    /// The model's tensors, borrowed for a commit.
    pub fn state(&self) -> Result<State<'_>> {
        let mut state = State::new();
        for (prefix, params) in [("", &self.weights), ("adam.mean.", &self.mean), ("adam.square.", &self.square)] {
            for ((name, axes), values) in NAMES.iter().zip(self.shape.tensors()).zip(&params.0) {
                state = state.put(format!("{prefix}{name}"), TensorView::new(&axes, values)?);
            }
        }
        Ok(state)
    }

    /// Takes step number `step`, counted from 1, and returns the batch's mean loss.
    pub fn train(&mut self, step: u64, batch: PageView<'_>, rng: &mut Rng) -> f64 {
        let (mut gradient, mut loss) = (Params::zeros(self.shape), 0.0);
        let [hidden_weight, hidden_bias, output_weight, output_bias] = &mut gradient.0;
        let (share, kept) = (1.0 / batch.rows() as f32, 1.0 / (1.0 - DROPOUT as f32));
        for (row, &label) in batch.iter().zip(&batch.info.labels) {
            let mask = std::array::from_fn(|_| if rng.f64() < DROPOUT { 0.0 } else { kept });
            let (hidden, log_probs) = self.weights.forward(row, &mask);
            loss -= f64::from(log_probs[label as usize] * share);
            let mut back = [0.0; HIDDEN];
            for (class, log_prob) in log_probs.iter().enumerate() {
                let error = (log_prob.exp() - f32::from(class == label as usize)) * share;
                output_bias[class] += error;
                add_scaled(&mut output_weight[class * HIDDEN..], &hidden, error);
                add_scaled(&mut back, &self.weights.0[2][class * HIDDEN..], error);
            }
            back.iter_mut().zip(hidden).for_each(|(error, unit)| *error *= if unit > 0.0 { kept } else { 0.0 });
            add_scaled(hidden_bias, &back, 1.0);
            for entry in row {
                add_scaled(&mut hidden_weight[entry.index as usize * HIDDEN..], &back, entry.value);
            }
        }
        self.adam(step, &gradient);
        loss
    }

    fn adam(&mut self, step: u64, gradient: &Params) {
        let [mean_scale, square_scale] = [0.9f32, 0.999].map(|decay| 1.0 / (1.0 - decay.powf(step as f32)));
        for (tensor, gradient) in gradient.0.iter().enumerate() {
            let moments = self.mean.0[tensor].iter_mut().zip(&mut self.square.0[tensor]);
            for ((weight, (mean, square)), slope) in self.weights.0[tensor].iter_mut().zip(moments).zip(gradient) {
                *mean = 0.9 * *mean + 0.1 * slope;
                *square = 0.999 * *square + 0.001 * slope * slope;
                *weight -= LEARNING_RATE as f32 * *mean * mean_scale / ((*square * square_scale).sqrt() + 1e-8);
            }
        }
    }
}

/// Adds `scale` times `from` to `to`, up to the length of the shorter one.
fn add_scaled(to: &mut [f32], from: &[f32], scale: f32) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += scale * from);
}
