//! The hierarchy of resources.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The size of a resource, finest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// One processor core, with all its threads.
    Core,
    /// One processor package.
    Socket,
    /// One host.
    Computer,
    /// Computers behind one switch.
    Rack,
    /// Racks or computers that work together.
    Cluster,
}

impl Level {
    /// Every level, finest first.
    pub const ALL: &[Level] = &[Level::Core, Level::Socket, Level::Computer, Level::Rack, Level::Cluster];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        ["core", "socket", "computer", "rack", "cluster"][self as usize]
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let level = Level::ALL.iter().copied().find(|level| level.name().eq_ignore_ascii_case(name));
        level.ok_or_else(|| Error::unknown("level", name, Level::ALL))
    }
}

/// A place where work can run or bytes can lie.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// Unique in its universe.
    pub name: String,
    /// Its size.
    pub level: Level,
    /// A free label, such as a zone.
    pub locality: String,
    /// The resource of a higher level that it is part of.
    pub parent: Option<String>,
    /// Its parts, in insertion order.
    pub children: Vec<String>,
}

/// A set of resources, known by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Universe {
    resources: Vec<Resource>,
    places: HashMap<String, usize>,
}

impl Universe {
    /// A universe without resources.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a resource. Its parent must be there already, and of a higher level.
    pub fn add(&mut self, name: &str, level: Level, locality: &str, parent: Option<&str>) -> Result<()> {
        if name.is_empty() {
            return Err(Error::Invalid("a resource needs a name".into()));
        }
        if self.places.contains_key(name) {
            return Err(Error::Invalid(format!("there are two resources named {name}; rename one")));
        }
        if let Some(parent) = parent {
            let above = self.known(parent)?.level;
            if above <= level {
                let detail = format!("{level} {name} cannot be part of {above} {parent}");
                return Err(Error::Invalid(format!("{detail}; a parent must be of a higher level")));
            }
            self.resources[self.places[parent]].children.push(name.into());
        }
        self.places.insert(name.into(), self.resources.len());
        let (name, locality, parent) = (name.into(), locality.into(), parent.map(Into::into));
        self.resources.push(Resource { name, level, locality, parent, children: Vec::new() });
        Ok(())
    }

    /// The resource of this name.
    pub fn find(&self, name: &str) -> Option<&Resource> {
        self.places.get(name).map(|&place| &self.resources[place])
    }

    /// Every resource, in insertion order.
    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// The resources of one level, in insertion order.
    pub fn at(&self, level: Level) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(move |resource| resource.level == level)
    }

    /// Whether `outer` is `inner` or one of its ancestors.
    pub fn contains(&self, outer: &str, inner: &str) -> bool {
        self.lineage(inner).any(|resource| resource.name == outer)
    }

    /// A resource and then its ancestors.
    pub(super) fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Resource> + use<'a> {
        std::iter::successors(self.find(name), |resource| self.find(resource.parent.as_ref()?))
    }

    pub(super) fn known(&self, name: &str) -> Result<&Resource> {
        self.find(name).ok_or_else(|| Error::unknown("resource", name, self.resources.iter().map(|it| &it.name)))
    }
}
