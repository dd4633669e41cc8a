//! Plain data that is stored with its types: a state's values, and a run's config.

mod changes;
mod nodes;

use std::fmt;

/// A tree of plain data. Floats keep their bits, and compare by them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    None,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A text.
    Text(String),
    /// Bytes that lastgood does not interpret.
    Bytes(Vec<u8>),
    /// Values in order.
    List(Vec<Value>),
    /// Keys of any type with their values, in order.
    Map(Vec<(Value, Value)>),
    /// A reference to the state's tensor of this name.
    Tensor(String),
    /// A value with the name of the type that it stands for, such as a Python tuple.
    Tagged(String, Box<Value>),
}

impl Value {
    /// The deepest nesting that is stored.
    pub const MAX_DEPTH: usize = 256;
    /// The largest size that is stored, counting 16 bytes for each item. Bulk data belongs in tensors.
    pub const MAX_BYTES: usize = 1 << 30;

    /// A map with these keys and values.
    pub fn map<K: Into<Value>, V: Into<Value>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        Value::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// In a map, the value under a text key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries().iter().find(|(candidate, _)| candidate.as_text() == Some(key)).map(|(_, value)| value)
    }

    /// A map's entries; none for any other value.
    pub fn entries(&self) -> &[(Value, Value)] {
        if let Value::Map(pairs) = self { pairs } else { &[] }
    }

    /// The integer, if this is one.
    pub fn as_int(&self) -> Option<i64> {
        if let Value::Int(int) = self { Some(*int) } else { None }
    }

    /// The text, if this is one.
    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        use Value::*;
        match (self, other) {
            (None, None) => true,
            (Bool(a), Bool(b)) => a == b,
            (Int(a), Int(b)) => a == b,
            (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
            (Text(a), Text(b)) | (Tensor(a), Tensor(b)) => a == b,
            (Bytes(a), Bytes(b)) => a == b,
            (List(a), List(b)) => a == b,
            (Map(a), Map(b)) => a == b,
            (Tagged(tag_a, a), Tagged(tag_b, b)) => tag_a == tag_b && a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |items: Vec<String>| items.join(", ");
        match self {
            Value::None => f.write_str("none"),
            Value::Bool(bool) => write!(f, "{bool}"),
            Value::Int(int) => write!(f, "{int}"),
            Value::Float(float) => write!(f, "{float:?}"),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Bytes(data) => write!(f, "<{} bytes>", data.len()),
            Value::Tensor(name) => write!(f, "<tensor {name}>"),
            Value::List(items) => write!(f, "[{}]", joined(items.iter().map(Value::to_string).collect())),
            Value::Map(pairs) => {
                write!(f, "{{{}}}", joined(pairs.iter().map(|(key, value)| format!("{key}: {value}")).collect()))
            }
            Value::Tagged(_, inner) => inner.fmt(f),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}
conversions!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f32 => Float, f64 => Float);
conversions!(&str => Text, String => Text, Vec<u8> => Bytes, Vec<Value> => List);
