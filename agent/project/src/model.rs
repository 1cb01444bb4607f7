//! A view of the Compose model that remembers what was read, so that no key is ignored in silence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::ptr;
use std::str::FromStr;
use std::time::Duration;

use covey_compose::{Error, Project};
use covey_shared::names::BadName;
use serde_json::Value;

static ABSENT: Value = Value::Null;

pub struct Model<'a> {
    project: &'a Project,
    /// Values that someone asked for. What lies inside them must still be read.
    opened: RefCell<HashSet<*const Value>>,
    /// Values that are accounted for, with all that is inside them.
    taken: RefCell<HashSet<*const Value>>,
    /// Each note, and the services, networks or volumes that it is about.
    notes: RefCell<BTreeMap<String, BTreeSet<String>>>,
}

/// A place in the model, whether or not the file sets it.
#[derive(Clone)]
pub struct Key<'a> {
    model: &'a Model<'a>,
    path: Vec<String>,
    value: &'a Value,
}

impl<'a> Model<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self { project, opened: RefCell::default(), taken: RefCell::default(), notes: RefCell::default() }
    }

    pub fn root(&'a self) -> Key<'a> {
        Key { model: self, path: Vec::new(), value: &self.project.model }
    }

    pub fn refuse_unread(&'a self) -> Result<(), Error> {
        self.root().refuse_unread()
    }

    pub fn notes(&self) -> Vec<String> {
        let line = |(text, subjects): (&String, &BTreeSet<String>)| {
            format!("{}: {text}", Vec::from_iter(subjects.iter().map(String::as_str)).join(", "))
        };
        self.notes.borrow().iter().map(line).collect()
    }
}

impl<'a> Key<'a> {
    pub fn project(&self) -> &'a Project {
        self.model.project
    }

    pub fn root(&self) -> Self {
        self.model.root()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Looks at the value without accounting for it.
    pub fn peek(&self) -> &'a Value {
        self.value
    }

    pub fn was_asked_for(&self, name: &str) -> bool {
        self.value.get(name).is_some_and(|value| self.model.opened.borrow().contains(&ptr::from_ref(value)))
    }

    pub fn at(&self, name: &str) -> Self {
        self.open(name.into(), self.value.get(name).unwrap_or(&ABSENT))
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, item)| self.open(index.to_string(), item)).collect()
    }

    /// The entries of a map whose keys the user chooses, sorted.
    pub fn entries(&self) -> BTreeMap<&'a str, Self> {
        self.names().map(|name| (name, self.at(name))).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.value.as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    pub fn take(&self) -> Value {
        self.account();
        self.value.clone()
    }

    pub fn text(&self) -> Option<&'a str> {
        self.value.as_str().inspect(|_| self.account())
    }

    pub fn texts(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).collect()
    }

    pub fn flag(&self) -> bool {
        self.value.as_bool().inspect(|_| self.account()).unwrap_or_default()
    }

    /// The model writes some numbers as text, so both forms are parsed.
    pub fn parse<T: FromStr>(&self, expected: &str) -> Result<Option<T>, Error> {
        if !self.is_set() {
            return Ok(None);
        }
        self.account();
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        text.parse().map(Some).map_err(|_| self.unexpected(expected))
    }

    pub fn count(&self) -> Result<Option<u32>, Error> {
        self.parse("a whole number from 0 to 4294967295")
    }

    pub fn duration(&self) -> Result<Option<Duration>, Error> {
        Ok(self.parse::<humantime::Duration>("a duration such as 90s or 1h30m")?.map(Into::into))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        if !self.is_set() {
            return Ok(None);
        }
        let text = self.text();
        let choice = choices.iter().find(|(name, _)| Some(*name) == text).map(|(_, choice)| Some(*choice));
        let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
        choice.ok_or_else(|| self.unexpected(&format!("one of: {}", names())))
    }

    pub fn one_of(&self, names: &[&'static str]) -> Result<Option<&'static str>, Error> {
        self.choice(&Vec::from_iter(names.iter().map(|name| (*name, *name))))
    }

    /// For covey's own maps, where a key that is misspelt should be told what there is.
    pub fn is_map_of(&self, names: &[&str], example: &str) -> Result<(), Error> {
        if self.is_set() && !self.value.is_object() {
            return Err(self.unexpected(&format!("a map, such as {example}")));
        }
        let Some(name) = self.names().find(|name| !names.contains(name)) else { return Ok(()) };
        let map = self.path.last().map_or("", String::as_str);
        let help = format_args!("use one of: {}", names.join(", "));
        Err(self.at(name).refuse(format_args!("is not a key of `{map}`"), help))
    }

    /// A project's or a service's name, which this key states.
    pub fn name<T: FromStr<Err = BadName>>(&self, name: &str) -> Result<T, Error> {
        name.parse().map_err(|error| self.refuse("has a name that covey cannot use", error))
    }

    /// `problem` continues a sentence that starts with the key's path.
    pub fn refuse(&self, problem: impl Display, help: impl Display) -> Error {
        let path = Vec::from_iter(self.path.iter().map(String::as_str));
        Error {
            message: format!("{} {problem}", path.join(".").escape_debug()),
            location: (1..=path.len()).rev().find_map(|length| self.project().locate(&path[..length])),
            help: Some(help.to_string()),
        }
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        self.refuse(format_args!("cannot be {}", self.value), format_args!("write {expected}"))
    }

    pub fn forbid(&self, problem: impl Display, help: impl Display) -> Result<(), Error> {
        if self.is_set() { Err(self.refuse(problem, help)) } else { Ok(()) }
    }

    /// The name of the service, network or volume that this key belongs to.
    pub fn subject(&self) -> String {
        self.path.get(1).or(self.path.first()).cloned().unwrap_or_default()
    }

    pub fn note(&self, text: impl Display) {
        let subject = self.subject().escape_debug().to_string();
        self.model.notes.borrow_mut().entry(text.to_string()).or_default().insert(subject);
    }

    /// Leaves the key without effect, and says so if it is set.
    pub fn skip(&self, why: &str) {
        if self.is_set() {
            self.account();
            let inner = self.path.iter().skip(2).filter(|name| name.parse::<usize>().is_err());
            let name = Vec::from_iter(inner.map(String::as_str)).join(".");
            let name = if name.is_empty() { name } else { format!("`{}` is ", name.escape_debug()) };
            self.note(format_args!("{name}skipped: {why}"));
        }
    }

    fn open(&self, name: String, value: &'a Value) -> Self {
        self.model.opened.borrow_mut().insert(value);
        Self { model: self.model, path: [&self.path[..], &[name]].concat(), value }
    }

    fn account(&self) {
        self.model.taken.borrow_mut().insert(self.value);
    }

    fn refuse_unread(&self) -> Result<(), Error> {
        if self.model.taken.borrow().contains(&ptr::from_ref(self.value)) {
            return Ok(());
        }
        let unsupported = |key: &Self| {
            key.refuse("is not supported", "remove it; docs/compose.md lists the keys that covey runs")
        };
        match self.value {
            Value::Null => Ok(()),
            Value::Array(_) => self.items().iter().try_for_each(Self::refuse_unread),
            Value::Object(_) => self.names().try_for_each(|name| {
                if self.was_asked_for(name) {
                    self.at(name).refuse_unread()
                } else if name.starts_with("x-") {
                    self.at(name).skip("it is an extension that means nothing to covey");
                    Ok(())
                } else {
                    Err(unsupported(&self.at(name)))
                }
            }),
            _ => Err(unsupported(self)),
        }
    }
}
