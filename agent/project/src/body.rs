//! The JSON of a request to the engine, with absent things left out.

use serde_json::{Map, Value};

use crate::model::Key;

#[derive(Clone, Default)]
pub struct Body(Map<String, Value>);

impl Body {
    /// Copies keys whose values the engine takes as they are. Each pair is a key and its field.
    pub fn copied(from: &Key, pairs: &[(&str, &str)]) -> Self {
        let mut body = Self::default();
        body.copy(from, pairs);
        body
    }

    pub fn copy(&mut self, from: &Key, pairs: &[(&str, &str)]) {
        for (key, field) in pairs {
            self.set(field, from.at(key).take());
        }
    }

    /// Leaves out null, empty text, an empty list and an empty map.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) -> &mut Self {
        let value = value.into();
        let is_empty = match &value {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => map.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        };
        if is_empty { self } else { self.insist(field, value) }
    }

    /// Sets a field for which empty differs from absent.
    pub fn insist(&mut self, field: &str, value: impl Into<Value>) -> &mut Self {
        self.0.insert(field.into(), value.into());
        self
    }

    /// Sets a list whose order means nothing, so that reordering the file is no change.
    pub fn set_sorted(&mut self, field: &str, items: impl IntoIterator<Item: Into<Value>>) {
        let mut items: Vec<Value> = items.into_iter().map(Into::into).collect();
        items.sort_by_cached_key(Value::to_string);
        items.dedup();
        self.set(field, items);
    }

    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field)
    }
}

impl From<Body> for Value {
    fn from(body: Body) -> Self {
        let mut value = Self::Object(body.0);
        value.sort_all_objects();
        value
    }
}
