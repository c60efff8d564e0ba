//! An opcode's modifiers. Whoever decodes one takes those it knows; any that is left is an error.

use super::parse::type_size;

pub struct Opcode<'a> {
    pub name: &'a str,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        Self { name: parts.next().unwrap_or_default(), modifiers: parts.collect() }
    }

    fn take(&mut self, wanted: impl Fn(&str) -> bool) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|modifier| wanted(modifier))?;
        Some(self.modifiers.remove(at))
    }

    /// Takes the first modifier that is among `choices`, or gives "".
    pub fn one_of(&mut self, choices: &[&str]) -> &'a str {
        self.take(|modifier| choices.contains(&modifier)).unwrap_or_default()
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(|modifier| modifier == name).is_some()
    }

    /// Takes the first type, or gives "".
    pub fn kind(&mut self) -> &'a str {
        self.take(|modifier| modifier == "pred" || type_size(modifier).is_some())
            .unwrap_or_default()
    }

    /// Takes the first modifier, whatever it is.
    pub fn first(&mut self) -> &'a str {
        self.take(|_| true).unwrap_or_default()
    }

    pub fn is_spent(&self) -> bool {
        self.modifiers.is_empty()
    }
}
