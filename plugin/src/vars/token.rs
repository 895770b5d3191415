//! The variables that read a request's verified JSON Web Token, such as `$jwt_claim_sub`.
//!
//! A `Scope` is the view of one request from which variables are read.

use serde_json::Value;

use super::scope::Scope;
use super::variable::{DerivedVariable, Requirements, Text, append_display};

/// A value inside a token. It is empty until the request's token has been verified.
pub enum TokenField {
    /// The member of the header that these names lead to, through nested objects.
    Header(Vec<Box<str>>),
    /// The claim that these names lead to, through nested objects.
    Claim(Vec<Box<str>>),
}

impl DerivedVariable for TokenField {
    fn requirements(&self) -> Requirements {
        Requirements { reads_token: true, ..Requirements::default() }
    }

    fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        let Some(token) = &scope.info.token else { return };
        let (root, path) = match self {
            TokenField::Header(path) => (&token.header, path),
            TokenField::Claim(path) => (&token.claims, path),
        };
        if let Some(value) = path.iter().try_fold(root, |object, name| object.get(&**name)) {
            append_value(value, output);
        }
    }
}

/// Appends a string without its quotes, an array's items with commas between them, and anything else as JSON.
fn append_value(value: &Value, output: &mut Text) {
    match value {
        Value::Null => {}
        Value::String(text) => output.extend_from_slice(text.as_bytes()),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    output.push(b',');
                }
                append_value(item, output);
            }
        }
        other => append_display(other, output),
    }
}
