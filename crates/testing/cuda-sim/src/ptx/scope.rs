//! What names stand for.

use std::collections::HashMap;

use super::program::{Register, Space};

#[derive(Clone, Copy)]
pub enum Binding {
    Register(Register),
    /// The first of a numbered range, and their number.
    Range(Register, u32),
    Variable(Space, u64),
}

/// The nested scopes of one function, outermost first.
#[derive(Clone)]
pub struct Scopes<'a>(Vec<HashMap<&'a str, Binding>>);

impl<'a> Scopes<'a> {
    pub fn new() -> Self {
        Self(vec![HashMap::new()])
    }

    pub fn open(&mut self) {
        self.0.push(HashMap::new());
    }

    pub fn close(&mut self) {
        self.0.pop();
    }

    /// The scopes in which a called function starts: the module's, and an empty one.
    pub fn for_callee(&self) -> Self {
        Self(vec![self.0[0].clone(), HashMap::new()])
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        self.0.last_mut().expect("the module's scope is never closed").insert(name, binding);
    }

    pub fn find(&self, name: &str) -> Option<Binding> {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        self.0.iter().rev().find_map(|scope| match (scope.get(stem), digits.parse::<u32>()) {
            (Some(&Binding::Range(first, count)), Ok(index)) if index < count => {
                Some(Binding::Register(first + index))
            }
            _ => scope.get(name).copied(),
        })
    }
}
