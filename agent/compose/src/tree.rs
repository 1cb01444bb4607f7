//! The values of a Compose file, each with the place where it was written.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use crate::BindSource;
use crate::error::{Fault, Position, Result};
use crate::limits::Weight;
use crate::yaml::scalar::{self, Timestamp};

pub type Map = BTreeMap<String, Node>;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Time(Box<Timestamp>),
    List(Vec<Node>),
    Map(Map),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    /// For an entry of a mapping, where its key is.
    pub at: Position,
    /// How the text began, should it turn out to be a path.
    pub written: Option<Rc<BindSource>>,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl Node {
    pub fn new(value: impl Into<Value>, at: Position) -> Self {
        Self { value: value.into(), at, written: None }
    }

    pub fn mapping(at: Position) -> Self {
        Self::new(Value::Map(Map::new()), at)
    }

    /// Adds an entry that counts as written where this mapping was.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.insert(key, Self::new(value, self.at));
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    pub fn insert(&mut self, key: &str, node: Self) {
        if let Value::Map(map) = &mut self.value {
            map.insert(key.to_owned(), node);
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        self.map_mut()?.remove(key)
    }

    pub fn map_mut(&mut self) -> Option<&mut Map> {
        if let Value::Map(map) = &mut self.value { Some(map) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Value::Map(map) = &self.value { map.get(key) } else { None }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.map_mut()?.get_mut(key)
    }

    pub fn find(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// The mapping under `key`, which is made if it is missing or null.
    pub fn section(&mut self, key: &str) -> Option<&mut Self> {
        let at = self.at;
        let node = self.map_mut()?.entry(key.to_owned()).or_insert_with(|| Self::mapping(at));
        if node.is_null() {
            node.value = Value::Map(Map::new());
        }
        Some(node)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn is_true(&self, key: &str) -> bool {
        matches!(self.get(key), Some(Self { value: Value::Bool(true), .. }))
    }

    pub fn number(&self) -> Option<f64> {
        match self.value {
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn items_mut(&mut self) -> &mut [Self] {
        if let Value::List(items) = &mut self.value { items } else { &mut [] }
    }

    pub fn items_of(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }.into_iter().flatten()
    }

    pub fn entries_of(&self, key: &str) -> impl Iterator<Item = (&String, &Self)> {
        self.get(key).into_iter().flat_map(Self::entries)
    }

    pub fn entries_of_mut(&mut self, key: &str) -> impl Iterator<Item = (&String, &mut Self)> {
        self.get_mut(key).and_then(Self::map_mut).into_iter().flatten()
    }

    /// Visits each item or entry, the latter with its key, and notes in a fault which one it was.
    pub fn each_child(&mut self, mut visit: impl FnMut(Option<&str>, &mut Self) -> Result<()>) -> Result<()> {
        for (index, item) in self.items_mut().iter_mut().enumerate() {
            visit(None, item).map_err(|fault| fault.at(item.at).within(index))?;
        }
        for (key, entry) in self.map_mut().into_iter().flatten() {
            visit(Some(key), entry).map_err(|fault| fault.at(entry.at).within(key))?;
        }
        Ok(())
    }

    /// A scalar as Compose spells it where it needs text: `1.10` is "1.1".
    pub fn spelling(&self) -> Result<String> {
        Ok(match &self.value {
            Value::Null => String::new(),
            Value::Bool(flag) => flag.to_string(),
            Value::Int(number) => number.to_string(),
            Value::Float(number) => scalar::spell_float(*number),
            Value::Text(text) => text.clone(),
            Value::Time(time) => time.spelling(),
            Value::List(_) | Value::Map(_) => return Err(self.mismatch("a single value")),
        })
    }

    pub fn expect_text(&self) -> Result<&str> {
        self.text().ok_or_else(|| self.mismatch("a string"))
    }

    pub fn mismatch(&self, wanted: &str) -> Fault {
        let found = match &self.value {
            Value::Null => "nothing",
            Value::Bool(_) => "a boolean",
            Value::Int(_) | Value::Float(_) => "a number",
            Value::Text(_) => "a string",
            Value::Time(_) => "a date",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        let help = match &self.value {
            Value::Null => "give it a value, or remove it",
            Value::Map(_) if wanted == "a string" => "if it is text with \": \" in it, put it in quotes",
            Value::List(_) | Value::Map(_) => "check the indentation, and which lines start with \"- \"",
            _ if wanted.contains("string") => "put the value in quotes",
            _ if wanted.contains("list") => "put each item on a line of its own, after \"- \"",
            _ if wanted.contains("mapping") => "put \"key: value\" lines below it, indented",
            _ => "write such a value, without quotes",
        };
        Fault::new(format!("expected {wanted}, found {found}"), help).at(self.at)
    }

    /// Equal for equal values, wherever they were written.
    pub fn fingerprint(&self) -> String {
        let mut out = String::new();
        self.write_fingerprint(&mut out);
        out
    }

    fn write_fingerprint(&self, out: &mut String) {
        let _ = match &self.value {
            Value::List(items) => write!(out, "[{}", items.len()),
            Value::Map(map) => write!(out, "{{{:?}", map.keys()),
            scalar => write!(out, "{scalar:?}"),
        };
        let children = self.items().iter().chain(self.entries().map(|(_, entry)| entry));
        children.for_each(|child| child.write_fingerprint(out));
    }

    pub fn weight(&self) -> Weight {
        let items = self.items().iter().map(Self::weight);
        let entries = self.entries().map(|(key, entry)| entry.weight().plus(Weight::text(key)));
        items.chain(entries).fold(Weight::value(self.text().unwrap_or_default()), Weight::plus)
    }
}
