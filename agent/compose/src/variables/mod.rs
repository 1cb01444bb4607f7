//! Variables: where they come from, and how they are put into text.

pub mod env_file;
pub mod interpolate;

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::BindSource;

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub value: String,
    /// The variable of the process that the text starts with, however many env files it went through.
    pub origin: Option<Rc<BindSource>>,
}

impl From<&str> for Text {
    fn from(value: &str) -> Self {
        Self { value: value.to_owned(), origin: None }
    }
}

pub type Variables = BTreeMap<String, Text>;

/// Sets of variables, of which the first to hold a name wins.
pub type Scopes<'a> = [&'a Variables];

pub fn look_up<'a>(scopes: &Scopes<'a>, name: &str) -> Option<&'a Text> {
    scopes.iter().find_map(|variables| variables.get(name))
}
