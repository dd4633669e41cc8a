//! The fields of TensorBoard's messages that scalars need. The decoder passes over the others.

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
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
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

impl Tensor {
    /// Its element, if it has exactly one. That lies either in its type's list or in `content`.
    pub fn scalar(&self) -> Option<f64> {
        const FLOAT: i32 = 1;
        const DOUBLE: i32 = 2;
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
