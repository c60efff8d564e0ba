//! [`Tree`] for the standard types.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use super::{DynTree, Tree};
use crate::{Result, Tensor, bail};

impl Tree for Tensor {
    fn to_dyn(&self) -> DynTree {
        DynTree::Leaf(self.clone())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        match tree {
            DynTree::Leaf(leaf) => Ok(leaf),
            other => Err(other.unlike("a tensor")),
        }
    }
}

/// `Some(tree)` adds nothing to the paths of `tree`, and `None` is an empty sequence.
impl<T: Tree> Tree for Option<T> {
    fn to_dyn(&self) -> DynTree {
        self.as_ref().map_or(DynTree::Sequence(Vec::new()), T::to_dyn)
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        match self {
            Some(inner) => inner.rebuild(tree).map(Some),
            None => tree.into_sequence(0).map(|_| None),
        }
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.iter().zip(other).all(|(own, other)| own.same_settings(other))
    }
}

impl<T: Tree> Tree for Box<T> {
    fn to_dyn(&self) -> DynTree {
        T::to_dyn(self)
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        T::rebuild(self, tree).map(Box::new)
    }

    fn same_settings(&self, other: &Self) -> bool {
        T::same_settings(self, other)
    }
}

fn rebuild_items<T: Tree>(items: &[T], tree: DynTree) -> Result<Vec<T>> {
    let trees = tree.into_sequence(items.len())?;
    items.iter().zip(trees).map(|(item, tree)| item.rebuild(tree)).collect()
}

impl<T: Tree> Tree for Vec<T> {
    fn to_dyn(&self) -> DynTree {
        DynTree::Sequence(self.iter().map(T::to_dyn).collect())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        rebuild_items(self, tree)
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.iter().zip(other).all(|(own, other)| own.same_settings(other))
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn to_dyn(&self) -> DynTree {
        DynTree::Sequence(self.iter().map(T::to_dyn).collect())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        Ok(rebuild_items(self, tree)?.try_into().ok().expect("the length was checked"))
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.iter().zip(other).all(|(own, other)| own.same_settings(other))
    }
}

macro_rules! tuple {
    ($len:literal $(, $name:ident $index:tt)*) => {
        impl<$($name: Tree),*> Tree for ($($name,)*) {
            fn to_dyn(&self) -> DynTree {
                DynTree::Sequence(vec![$(self.$index.to_dyn()),*])
            }

            #[allow(unused_mut, unused_variables)]
            fn rebuild(&self, tree: DynTree) -> Result<Self> {
                let mut items = tree.into_sequence($len)?.into_iter();
                Ok(($(self.$index.rebuild(items.next().expect("the length was checked"))?,)*))
            }

            #[allow(unused_variables)]
            fn same_settings(&self, other: &Self) -> bool {
                true $(&& self.$index.same_settings(&other.$index))*
            }
        }
    };
}

tuple!(0);
tuple!(1, A 0);
tuple!(2, A 0, B 1);
tuple!(3, A 0, B 1, C 2);
tuple!(4, A 0, B 1, C 2, D 3);
tuple!(5, A 0, B 1, C 2, D 3, E 4);
tuple!(6, A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(7, A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple!(8, A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);

/// The map of a struct's fields, by their names as the source spells them.
pub fn of_fields(fields: Vec<(&str, DynTree)>) -> DynTree {
    let mut entries = BTreeMap::new();
    for (name, field) in fields {
        entries.insert(name.trim_start_matches("r#").to_owned(), field);
    }
    DynTree::Map(entries)
}

/// Removes the entry that a map or a struct needs.
pub fn take_field(entries: &mut BTreeMap<String, DynTree>, name: &str) -> Result<DynTree> {
    match entries.remove(name) {
        Some(entry) => Ok(entry),
        None => bail!(Structure, "rebuild", "the structure differs: there is no entry {name:?}"),
    }
}

macro_rules! map_methods {
    () => {
        fn to_dyn(&self) -> DynTree {
            DynTree::Map(self.iter().map(|(name, entry)| (name.clone(), entry.to_dyn())).collect())
        }

        fn rebuild(&self, tree: DynTree) -> Result<Self> {
            let mut entries = tree.into_map(self.len())?;
            self.iter()
                .map(|(name, entry)| {
                    Ok((name.clone(), entry.rebuild(take_field(&mut entries, name)?)?))
                })
                .collect()
        }

        fn same_settings(&self, other: &Self) -> bool {
            self.iter()
                .all(|(name, own)| other.get(name).is_some_and(|other| own.same_settings(other)))
        }
    };
}

impl<T: Tree> Tree for BTreeMap<String, T> {
    map_methods!();
}

impl<T: Tree, S: BuildHasher + Default> Tree for HashMap<String, T, S> {
    map_methods!();
}
