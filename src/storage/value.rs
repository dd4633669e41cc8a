//! Plain data that is stored with its types: a state's values, and a run's config.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::records::Node;
use crate::{Error, Result};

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

    /// How `new` differs, as lines like `optimizer.lr: 0.1 -> 0.2`. The order of keys does not count.
    pub(crate) fn changes_to(&self, new: &Value) -> Vec<String> {
        let (mut old_leaves, mut new_leaves) = (BTreeMap::new(), BTreeMap::new());
        self.leaves(String::new(), &mut old_leaves);
        new.leaves(String::new(), &mut new_leaves);
        let paths: BTreeSet<&String> = old_leaves.keys().chain(new_leaves.keys()).collect();
        let shown = |value: Option<&&Value>| value.map_or("unset".into(), |value| value.to_string());
        (paths.into_iter().filter(|path| old_leaves.get(*path) != new_leaves.get(*path)))
            .map(|path| {
                let name = if path.is_empty() { "config" } else { &path[1..] };
                format!("{name}: {} -> {}", shown(old_leaves.get(path)), shown(new_leaves.get(path)))
            })
            .collect()
    }

    fn leaves<'a>(&'a self, path: String, found: &mut BTreeMap<String, &'a Value>) {
        match self {
            Value::Map(pairs) => {
                for (key, value) in pairs {
                    value
                        .leaves(format!("{path}.{}", key.as_text().map_or_else(|| key.to_string(), Into::into)), found);
                }
            }
            Value::None if path.is_empty() => {}
            _ => drop(found.insert(path, self)),
        }
    }

    pub(crate) fn to_nodes(&self) -> Result<Vec<Node>> {
        let (mut nodes, mut bytes) = (Vec::new(), 0);
        let mut stack = vec![(self, 0)];
        while let Some((value, depth)) = stack.pop() {
            bytes += 16
                + match value {
                    Value::Text(text) | Value::Tensor(text) | Value::Tagged(text, _) => text.len(),
                    Value::Bytes(data) => data.len(),
                    _ => 0,
                };
            if depth > Self::MAX_DEPTH {
                return Err(Error::Invalid(format!("a value is nested more than {} levels deep", Self::MAX_DEPTH)));
            }
            if bytes > Self::MAX_BYTES {
                return Err(Error::Invalid("plain values exceed 1 GiB; store bulk data as tensors".into()));
            }
            nodes.push(match value {
                Value::None => Node::None,
                Value::Bool(bool) => Node::Bool(*bool),
                Value::Int(int) => Node::Int(*int),
                Value::Float(float) => Node::Float(float.to_bits()),
                Value::Text(text) => Node::Text(text.clone()),
                Value::Bytes(data) => Node::Bytes(data.clone()),
                Value::Tensor(name) => Node::Tensor(name.clone()),
                Value::List(items) => {
                    stack.extend(items.iter().rev().map(|item| (item, depth + 1)));
                    Node::List(items.len() as u32)
                }
                Value::Map(pairs) => {
                    stack.extend(pairs.iter().rev().flat_map(|(key, value)| [(value, depth + 1), (key, depth + 1)]));
                    Node::Map(pairs.len() as u32)
                }
                Value::Tagged(tag, inner) => {
                    stack.push((inner, depth + 1));
                    Node::Tagged(tag.clone())
                }
            });
        }
        Ok(nodes)
    }

    /// `None` if the nodes do not form one tree.
    pub(crate) fn from_nodes(nodes: Vec<Node>) -> Option<Self> {
        let mut nodes = nodes.into_iter();
        Self::take(&mut nodes, 0).filter(|_| nodes.len() == 0)
    }

    fn take(nodes: &mut std::vec::IntoIter<Node>, depth: usize) -> Option<Self> {
        let node = nodes.next().filter(|_| depth <= Self::MAX_DEPTH)?;
        let mut child = || Self::take(nodes, depth + 1);
        Some(match node {
            Node::None => Value::None,
            Node::Bool(bool) => Value::Bool(bool),
            Node::Int(int) => Value::Int(int),
            Node::Float(bits) => Value::Float(f64::from_bits(bits)),
            Node::Text(text) => Value::Text(text),
            Node::Bytes(data) => Value::Bytes(data),
            Node::Tensor(name) => Value::Tensor(name),
            Node::List(len) => Value::List((0..len).map(|_| child()).collect::<Option<_>>()?),
            Node::Map(len) => Value::Map((0..len).map(|_| Some((child()?, child()?))).collect::<Option<_>>()?),
            Node::Tagged(tag) => Value::Tagged(tag, Box::new(child()?)),
        })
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
