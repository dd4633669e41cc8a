//! Values to and from their records, which are flat so that no archive is recursive.

use crate::format::Value;
use crate::format::records::Node;
use crate::{Error, Result};

impl Value {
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
