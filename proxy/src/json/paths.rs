//! The paths of the values that are wanted from a document, merged into a tree so that the parser can follow
//! all of them at once.

/// One step from an array or an object to a value inside it.
#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    /// The member with this key. A key that is a number also stands for that element of an array.
    Key(&'a str),
    /// A member whose key differs from this one only in letter case and underscores, unless a [`Step::Key`]
    /// names that member. Some servers take such a key for this one.
    SimilarKey(&'a str),
    /// Every element of an array that no [`Step::Key`] names.
    AnyElement,
}

/// A place in a [`PathTree`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeId(usize);

/// The place of the document itself.
pub(super) const ROOT: NodeId = NodeId(0);

/// A set of paths, each with the *field* under which its values are reported.
pub(crate) struct PathTree<F> {
    nodes: Vec<Node<F>>,
}

struct Node<F> {
    /// The fields of the paths that end here.
    fields: Vec<F>,
    keys: Vec<(Box<str>, NodeId)>,
    similar_keys: Vec<(Box<str>, NodeId)>,
    indexes: Vec<(u64, NodeId)>,
    any_element: Option<NodeId>,
}

impl<F> Node<F> {
    fn new() -> Node<F> {
        Node {
            fields: Vec::new(),
            keys: Vec::new(),
            similar_keys: Vec::new(),
            indexes: Vec::new(),
            any_element: None,
        }
    }
}

impl<F: Copy> PathTree<F> {
    /// Creates a tree with no paths.
    pub(crate) fn new() -> PathTree<F> {
        PathTree { nodes: vec![Node::new()] }
    }

    /// Creates a tree from paths whose steps are separated by dots. The step `*` is [`Step::AnyElement`], and
    /// `~KEY` is [`Step::SimilarKey`]. The empty path is the document itself.
    pub(crate) fn from_patterns(patterns: &[(impl AsRef<str>, F)]) -> PathTree<F> {
        let mut tree = PathTree::new();
        for (pattern, field) in patterns {
            let steps = pattern.as_ref().split_terminator('.').map(|step| match step.strip_prefix('~') {
                Some(key) => Step::SimilarKey(key),
                None if step == "*" => Step::AnyElement,
                None => Step::Key(step),
            });
            tree.insert(steps, *field);
        }
        tree
    }

    /// Adds a path, whose values will be reported as `field`.
    pub(crate) fn insert<'a>(&mut self, path: impl IntoIterator<Item = Step<'a>>, field: F) {
        let mut id = ROOT;
        for step in path {
            id = self.find_or_add(id, step);
        }
        self.nodes[id.0].fields.push(field);
    }

    fn find_or_add(&mut self, parent: NodeId, step: Step<'_>) -> NodeId {
        let new_id = NodeId(self.nodes.len());
        let node = &mut self.nodes[parent.0];
        let id = match step {
            Step::Key(key) => find_or_add_key(&mut node.keys, key, new_id),
            Step::SimilarKey(key) => find_or_add_key(&mut node.similar_keys, key, new_id),
            Step::AnyElement => *node.any_element.get_or_insert(new_id),
        };
        if id == new_id {
            if let Step::Key(key) = step
                && let Ok(index) = key.parse()
            {
                node.indexes.push((index, id));
            }
            self.nodes.push(Node::new());
        }
        id
    }

    /// Returns the place of the member `key` of the object at `parent`, if any path leads there.
    pub(super) fn member(&self, parent: NodeId, key: &[u8]) -> Option<NodeId> {
        let node = &self.nodes[parent.0];
        let exact = node.keys.iter().find(|(known, _)| known.as_bytes() == key);
        let found = exact.or_else(|| node.similar_keys.iter().find(|(known, _)| is_similar(known, key)));
        found.map(|&(_, id)| id)
    }

    /// Returns the place of the element `index` of the array at `parent`, if any path leads there.
    pub(super) fn element(&self, parent: NodeId, index: u64) -> Option<NodeId> {
        let node = &self.nodes[parent.0];
        let exact = node.indexes.iter().find(|&&(known, _)| known == index);
        exact.map(|&(_, id)| id).or(node.any_element)
    }

    /// Returns the fields of the paths that end at `id`.
    pub(super) fn fields(&self, id: NodeId) -> &[F] {
        &self.nodes[id.0].fields
    }
}

fn find_or_add_key(keys: &mut Vec<(Box<str>, NodeId)>, key: &str, new_id: NodeId) -> NodeId {
    if let Some(&(_, id)) = keys.iter().find(|(known, _)| **known == *key) {
        return id;
    }
    keys.push((key.into(), new_id));
    new_id
}

/// Returns whether two keys differ only in letter case and underscores. Letter case is Unicode's, because Go's
/// parser takes `ſ` for `s`.
fn is_similar(known: &str, key: &[u8]) -> bool {
    std::str::from_utf8(key).is_ok_and(|key| folded(key).eq(folded(known)))
}

fn folded(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|&character| character != '_').flat_map(char::to_uppercase)
}
