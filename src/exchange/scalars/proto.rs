//! The fields of TensorBoard's messages that we need. The decoder passes over the others.

use std::collections::BTreeMap;

use half::{bf16, f16};
use prost::Message;

/// The `SessionLog` status that marks a restart.
pub(super) const START: i32 = 1;

#[derive(Message)]
pub(super) struct Event {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(int64, tag = "2")]
    pub step: i64,
    #[prost(string, optional, tag = "3")]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub(super) struct SessionLog {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

#[derive(Message)]
pub(super) struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Value>,
}

#[derive(Message)]
pub(super) struct Value {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(float, optional, tag = "2")]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = "4")]
    pub image: Option<Image>,
    #[prost(message, optional, tag = "5")]
    pub histogram: Option<Histogram>,
    #[prost(message, optional, tag = "6")]
    pub audio: Option<Audio>,
    #[prost(message, optional, tag = "8")]
    pub tensor: Option<Tensor>,
    #[prost(message, optional, tag = "9")]
    pub metadata: Option<Metadata>,
}

#[derive(Message)]
pub(super) struct Metadata {
    #[prost(message, optional, tag = "1")]
    pub plugin: Option<Plugin>,
}

#[derive(Message)]
pub(super) struct Plugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Image {
    #[prost(int32, tag = "1")]
    pub height: i32,
    #[prost(int32, tag = "2")]
    pub width: i32,
    #[prost(bytes = "vec", tag = "4")]
    pub encoded: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Audio {
    #[prost(bytes = "vec", tag = "4")]
    pub encoded: Vec<u8>,
    #[prost(string, tag = "5")]
    pub content_type: String,
}

#[derive(Message)]
pub(super) struct Histogram {
    #[prost(double, tag = "1")]
    pub min: f64,
    #[prost(double, tag = "2")]
    pub max: f64,
    #[prost(double, tag = "3")]
    pub total: f64,
    /// Each bucket's right edge.
    #[prost(double, repeated, tag = "6")]
    pub limits: Vec<f64>,
    #[prost(double, repeated, tag = "7")]
    pub counts: Vec<f64>,
}

/// The content of the hparams plugin.
#[derive(Message)]
pub(super) struct HParams {
    #[prost(message, optional, tag = "3")]
    pub session_start: Option<SessionStart>,
}

#[derive(Message)]
pub(super) struct SessionStart {
    #[prost(btree_map = "string, message", tag = "1")]
    pub settings: BTreeMap<String, Setting>,
}

#[derive(PartialEq, Message)]
pub(super) struct Setting {
    #[prost(double, optional, tag = "2")]
    pub number: Option<f64>,
    #[prost(string, optional, tag = "3")]
    pub text: Option<String>,
    #[prost(bool, optional, tag = "4")]
    pub flag: Option<bool>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, tag = "1")]
    size: i64,
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub strings: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    ints: Vec<i32>,
    #[prost(int64, repeated, tag = "10")]
    longs: Vec<i64>,
    #[prost(int32, repeated, tag = "13")]
    half_bits: Vec<i32>,
}

const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;
const STRING: i32 = 7;

impl Tensor {
    pub fn of_strings(shape: &[usize], strings: Vec<Vec<u8>>) -> Self {
        let shape = Some(Shape { axes: shape.iter().map(|&size| Axis { size: size as i64 }).collect() });
        Tensor { dtype: STRING, shape, strings, ..Tensor::default() }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.shape.iter().flat_map(|shape| &shape.axes).map(|axis| axis.size.max(0) as usize).collect()
    }

    /// Its elements, if they are floats.
    pub fn numbers(&self) -> Vec<f64> {
        match self.dtype {
            FLOAT => {
                let packed = self.content.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
                packed.chain(self.floats.iter().copied()).map(f64::from).collect()
            }
            DOUBLE => {
                let packed = self.content.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes));
                packed.chain(self.doubles.iter().copied()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Its element, if it has exactly one. That lies either in its type's list or in `content`.
    pub fn scalar(&self) -> Option<f64> {
        const INT32: i32 = 3;
        const INT64: i32 = 9;
        const BFLOAT16: i32 = 14;
        const HALF: i32 = 19;
        let half_bits = || self.only(&self.half_bits, |bytes| u16::from_le_bytes(bytes).into()).map(|bits| bits as u16);
        match self.dtype {
            FLOAT => self.only(&self.floats, f32::from_le_bytes).map(f64::from),
            DOUBLE => self.only(&self.doubles, f64::from_le_bytes),
            INT32 => self.only(&self.ints, i32::from_le_bytes).map(f64::from),
            INT64 => self.only(&self.longs, i64::from_le_bytes).map(|long| long as f64),
            BFLOAT16 => half_bits().map(|bits| bf16::from_bits(bits).into()),
            HALF => half_bits().map(|bits| f16::from_bits(bits).into()),
            _ => None,
        }
    }

    fn only<T: Copy, const N: usize>(&self, list: &[T], decode: fn([u8; N]) -> T) -> Option<T> {
        match list {
            [one] => Some(*one),
            _ => self.content.as_slice().try_into().ok().map(decode),
        }
    }
}
