//! A variable space and its stash, copied on write.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use crate::{Error, Result, Tensor};

/// A variable's key, made from a node or a `(node, index)` pair. Negative nodes are external, the rest internal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Key {
    /// The node that the variable belongs to.
    pub node: i64,
    /// Which of the node's outputs it is.
    pub index: u32,
}

impl From<i64> for Key {
    fn from(node: i64) -> Self {
        Key { node, index: 0 }
    }
}

impl From<(i64, u32)> for Key {
    fn from((node, index): (i64, u32)) -> Self {
        Key { node, index }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.node, self.index)
    }
}

/// Finds a variable by a bare id, a `(node, index)` pair or a name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Lookup<'a> {
    /// By key.
    Key(Key),
    /// By name.
    Name(&'a str),
}

impl<K: Into<Key>> From<K> for Lookup<'_> {
    fn from(key: K) -> Self {
        Lookup::Key(key.into())
    }
}

impl<'a> From<&'a str> for Lookup<'a> {
    fn from(name: &'a str) -> Self {
        Lookup::Name(name)
    }
}

/// An entry of a [`Space`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    /// Its key.
    pub key: Key,
    /// Its name, which is unique in the space.
    pub name: Option<String>,
    /// Its value; a placeholder has none until it is fed.
    pub tensor: Option<Tensor>,
    /// Whether it came with a commit's state, and so goes when a later state lacks it.
    pub(crate) of_state: bool,
}

/// How much a class of variables holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The number of variables, placeholders included.
    pub entries: usize,
    /// The size of their tensors.
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
struct Variables {
    by_key: BTreeMap<Key, Variable>,
    by_name: HashMap<String, Key>,
}

/// An image of a session's variables and stash. Later writes to the session do not show in it.
#[derive(Clone, Debug, Default)]
pub struct Space {
    variables: Arc<Variables>,
    stash: Arc<BTreeMap<(i64, String), Tensor>>,
}

impl Space {
    /// Finds a variable.
    pub fn variable<'a>(&self, lookup: impl Into<Lookup<'a>>) -> Option<&Variable> {
        match lookup.into() {
            Lookup::Key(key) => self.variables.by_key.get(&key),
            Lookup::Name(name) => self.variables.by_key.get(self.variables.by_name.get(name)?),
        }
    }

    /// A variable's tensor; `None` for a missing variable or a placeholder.
    pub fn get<'a>(&self, lookup: impl Into<Lookup<'a>>) -> Option<&Tensor> {
        self.variable(lookup)?.tensor.as_ref()
    }

    /// Every variable, by key.
    pub fn variables(&self) -> impl DoubleEndedIterator<Item = &Variable> {
        self.variables.by_key.values()
    }

    /// The variables of negative nodes.
    pub fn external(&self) -> Footprint {
        self.footprint(|key| key.node < 0)
    }

    /// The variables of the other nodes.
    pub fn internal(&self) -> Footprint {
        self.footprint(|key| key.node >= 0)
    }

    /// All variables.
    pub fn total(&self) -> Footprint {
        self.footprint(|_| true)
    }

    /// Reads an entry of the stash, and leaves it there.
    pub fn extract(&self, node: i64, name: &str) -> Option<&Tensor> {
        self.stash.get(&(node, name.to_owned()))
    }

    /// The stash's entries: node, name and tensor.
    pub fn stash(&self) -> impl ExactSizeIterator<Item = (i64, &str, &Tensor)> {
        self.stash.iter().map(|((node, name), tensor)| (*node, name.as_str(), tensor))
    }

    fn footprint(&self, selects: impl Fn(Key) -> bool) -> Footprint {
        let selected = self.variables().filter(|variable| selects(variable.key));
        selected.fold(Footprint::default(), |sum, variable| Footprint {
            entries: sum.entries + 1,
            bytes: sum.bytes + variable.tensor.as_ref().map_or(0, Tensor::size),
        })
    }

    /// The tensors of the variables and the stash.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.variables().filter_map(|variable| variable.tensor.as_ref()).chain(self.stash.values())
    }

    /// The variables that the last commit's state brought, in the order in which their names first appeared.
    pub(crate) fn state(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let state = self.variables().rev().filter(|variable| variable.of_state);
        state.filter_map(|variable| Some((variable.name.as_deref()?, variable.tensor.as_ref()?)))
    }

    /// Drops the last state's tensors, and lists the next one's as placeholders. A name that stays keeps its key.
    pub(super) fn expect_state<'a>(&mut self, mut names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        let kept: HashSet<&str> = names.clone().collect();
        let gone =
            self.variables().filter(|it| it.of_state && !it.name.as_deref().is_some_and(|name| kept.contains(name)));
        for key in gone.map(|variable| variable.key).collect::<Vec<_>>() {
            self.remove(key.into());
        }
        names.try_for_each(|name| self.put_of_state(name.into(), None))
    }

    pub(super) fn put_of_state(&mut self, name: String, tensor: Option<Tensor>) -> Result<()> {
        self.insert(Variable { key: self.key_for(&name)?, name: Some(name), tensor, of_state: true })
    }

    /// The key of `name`; for a new name, the next external id.
    pub(super) fn key_for(&self, name: &str) -> Result<Key> {
        if let Some(key) = self.variables.by_name.get(name) {
            return Ok(*key);
        }
        let lowest = self.variables().next().map_or(0, |variable| variable.key.node.min(0));
        lowest.checked_sub(1).map(Key::from).ok_or_else(|| Error::Overflow { what: format!("the id for {name}") })
    }

    /// Replaces whatever is at the variable's key, with its name.
    pub(super) fn insert(&mut self, variable: Variable) -> Result<()> {
        if let Some(holder) = variable.name.as_deref().and_then(|name| self.variable(name))
            && holder.key != variable.key
        {
            let name = variable.name.unwrap_or_default();
            return Err(Error::Invalid(format!(
                "the name {name} belongs to variable {}; remove that first",
                holder.key
            )));
        }
        self.remove(variable.key.into());
        let variables = Arc::make_mut(&mut self.variables);
        variables.by_name.extend(variable.name.clone().map(|name| (name, variable.key)));
        variables.by_key.insert(variable.key, variable);
        Ok(())
    }

    pub(super) fn remove(&mut self, lookup: Lookup<'_>) -> bool {
        let Some(key) = self.variable(lookup).map(|variable| variable.key) else { return false };
        let variables = Arc::make_mut(&mut self.variables);
        if let Some(name) = variables.by_key.remove(&key).and_then(|variable| variable.name) {
            variables.by_name.remove(&name);
        }
        true
    }

    pub(super) fn store(&mut self, node: i64, name: String, tensor: Tensor) {
        Arc::make_mut(&mut self.stash).insert((node, name), tensor);
    }

    pub(super) fn clear_stash(&mut self) {
        self.stash = Arc::default();
    }

    pub(super) fn take_variables_of(&mut self, other: &Space) {
        self.variables = other.variables.clone();
    }
}
