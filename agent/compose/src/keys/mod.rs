//! Every key of a Compose file, described once. Validation, merging, the long form, paths and printing all read this table.
//!
//! The keys of a record stand in the order in which Compose prints them.

mod deploy;
mod project;
mod scalars;
mod service;

pub use project::PROJECT;
pub use service::SERVICE;

use crate::error::Result;
use crate::tree::Node;

pub const NULL: u8 = 1;
pub const BOOL: u8 = 1 << 1;
pub const INTEGER: u8 = 1 << 2;
pub const NUMBER: u8 = 1 << 3;
pub const STRING: u8 = 1 << 4;
pub const LIST: u8 = 1 << 5;
pub const MAP: u8 = 1 << 6;

/// What a value must be, beyond its type.
#[derive(Clone, Copy)]
pub enum Rule {
    None,
    OneOf(&'static [&'static str]),
    Between(i32, i32),
    NotNegative,
    ContainerName,
    PullPolicy,
    /// No item of a list is there twice.
    Distinct,
    /// The keys of a mapping are names for services, volumes and the like.
    Names,
    /// Unknown keys are let through.
    Open,
}

/// How a later file's value is put on top of an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    /// Mappings by key, lists end to end, and scalars are replaced.
    Deep,
    Replace,
    /// Both become lists, a mapping one of `key=value`.
    AsLists,
    /// Likewise, without what the earlier has already.
    AsSets,
    /// Both are put in their long form first.
    AsLongForms,
    /// Options carry over only while the driver stays.
    Logging,
    AddressPools,
}

/// What makes two items of a list the same item, of which the later wins.
#[derive(Clone, Copy)]
pub enum Identity {
    /// The text before any `=`.
    Name,
    Exposed,
    Port,
    Mount,
    Device,
    /// A config or secret, with the folder in which it lands by default.
    Target(&'static str),
    EnvFile,
}

/// How a short form is written out.
#[derive(Clone, Copy)]
pub enum Short {
    /// A string is the value of this one key.
    Key(&'static str),
    /// A string is a list of one.
    List,
    /// Likewise, and empty strings are dropped.
    FilledList,
    /// A list of names is a mapping with no values.
    Names,
    /// A list of `key=value` is a mapping.
    Pairs,
    Dependencies,
    Ports,
    Mount,
    Device,
    Gpus,
    Resource,
}

/// How a path is made absolute.
#[derive(Clone, Copy)]
pub enum Place {
    /// A file that Compose itself reads.
    Local,
    /// A path for the engine, which may be a Windows one.
    Engine,
    BuildContext,
    Watched,
    Mount,
    Volume,
}

/// What the value is in the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Read {
    /// A list, record or mapping of whatever its members are.
    Members,
    /// A string, or an integer as one.
    Text,
    /// Any scalar as a string.
    Spelling,
    Flag,
    Integer,
    Unsigned,
    Float,
    Bytes,
    Duration,
    FileMode,
    DeviceCount,
    Command,
    HealthTest,
    /// A list, even if one value was written.
    List,
    /// A mapping to strings.
    Labels,
    /// A mapping to strings, or to null for a name alone.
    Variables,
    Hosts,
    SshKeys,
    Ulimit,
    /// Compose accepts the key and does nothing with it.
    Ignored,
}

/// When a key is in the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    UnlessZero,
    IfWritten,
    Always,
}

pub struct Shape {
    pub types: u8,
    pub rule: Rule,
    pub keys: &'static [(&'static str, &'static Shape)],
    pub required: &'static [&'static str],
    /// Whether `x-` keys may stand beside `keys`.
    pub extensible: bool,
    pub items: Option<&'static Shape>,
    /// The values of a mapping whose keys the user chooses.
    pub entries: Option<&'static Shape>,
    /// Whether a string becomes a number or boolean as soon as it is interpolated.
    pub cast: bool,
    pub merge: Merge,
    pub identity: Option<Identity>,
    pub short: Option<Short>,
    pub place: Option<Place>,
    pub read: Read,
    pub shown: Shown,
    /// The key's name in Compose's JSON, for the few where it differs.
    pub json_name: Option<&'static str>,
}

const fn value(types: u8, read: Read) -> Shape {
    Shape {
        types,
        rule: Rule::None,
        keys: &[],
        required: &[],
        extensible: false,
        items: None,
        entries: None,
        cast: false,
        merge: Merge::Deep,
        identity: None,
        short: None,
        place: None,
        read,
        shown: Shown::UnlessZero,
        json_name: None,
    }
}

const fn record(keys: &'static [(&'static str, &'static Shape)]) -> Shape {
    Shape { keys, extensible: true, shown: Shown::IfWritten, ..value(MAP, Read::Members) }
}

const fn list(items: &'static Shape) -> Shape {
    Shape { items: Some(items), ..value(LIST, Read::Members) }
}

const fn mapping(entries: &'static Shape) -> Shape {
    Shape { entries: Some(entries), ..value(MAP, Read::Members) }
}

impl Shape {
    const fn or(self, types: u8) -> Self {
        Self { types: self.types | types, ..self }
    }

    const fn or_list(self, items: &'static Self) -> Self {
        Self { items: Some(items), ..self.or(LIST) }
    }

    const fn rule(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    const fn requires(self, required: &'static [&'static str]) -> Self {
        Self { required, ..self }
    }

    const fn closed(self) -> Self {
        Self { extensible: false, ..self }
    }

    const fn cast(self) -> Self {
        Self { cast: true, ..self }
    }

    const fn merge(self, merge: Merge) -> Self {
        Self { merge, ..self }
    }

    const fn by(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    const fn short(self, short: Short) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn place(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    const fn read(self, read: Read) -> Self {
        Self { read, ..self }
    }

    const fn if_written(self) -> Self {
        Self { shown: Shown::IfWritten, ..self }
    }

    const fn always(self) -> Self {
        Self { shown: Shown::Always, ..self }
    }

    const fn json_name(self, name: &'static str) -> Self {
        Self { json_name: Some(name), ..self }
    }

    /// The shape of the entry `key`, or with no key that of an item.
    pub fn child(&self, key: Option<&str>) -> Option<&'static Self> {
        let Some(key) = key else { return self.items };
        self.keys.iter().find(|(name, _)| *name == key).map(|(_, shape)| *shape).or(self.entries)
    }

    /// Visits each value that the table describes, parents first.
    pub fn walk(&self, node: &mut Node, visit: &mut dyn FnMut(&Self, &mut Node) -> Result<()>) -> Result<()> {
        visit(self, node)?;
        node.each_child(|key, child| self.child(key).map_or(Ok(()), |shape| shape.walk(child, visit)))
    }
}

pub fn is_extension(key: &str) -> bool {
    key.starts_with("x-")
}
