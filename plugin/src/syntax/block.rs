//! A block of directives that has been checked against the grammar, and picking directives out of it.
//!
//! The *grammar* says which directives may appear in each `Context`, which is a kind of block such as
//! `server`. A `Word` is a directive's name or one argument, with its place in the conf.

use super::diagnostic::Result;
use super::directive::Directive;
use super::grammar::{Context, Grammar};
use super::word::Word;

/// The contents of a block, in which every directive is known to be allowed.
///
/// Each part of the program picks out the directives that it owns, and ignores the others.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    directives: &'a [Directive],
    context: Context,
    grammar: &'a Grammar,
}

impl<'a> Block<'a> {
    /// Checks the top-level directives of a conf.
    ///
    /// The names in the nested blocks are checked at once too. So a misspelt name is reported even if it is in
    /// a block that is never entered, because the block's own arguments are wrong.
    pub fn top(directives: &'a [Directive], grammar: &'a Grammar) -> Result<Block<'a>> {
        Block::check_nested(directives, Context::Top, grammar)
    }

    fn check_nested(
        directives: &'a [Directive],
        context: Context,
        grammar: &'a Grammar,
    ) -> Result<Block<'a>> {
        let block = Block::check(directives, context, grammar)?;
        for directive in directives {
            let inner_context = context.of_inner_block(directive.name.text());
            if let (Some(body), Some(inner_context)) = (&directive.body, inner_context) {
                Block::check_nested(body, inner_context, grammar)?;
            }
        }
        Ok(block)
    }

    /// Checks the body of `directive`, which is one of this block's directives. `context` is the kind of
    /// block that the body is.
    pub fn enter(self, directive: &'a Directive, context: Context) -> Result<Block<'a>> {
        Block::check(directive.required_body()?, context, self.grammar)
    }

    /// Checks the body of the directive `name`, which takes no arguments and may be given once. If the
    /// directive is absent, the result is an empty block, so that every setting takes its default.
    pub fn enter_optional(self, name: &str, context: Context) -> Result<Block<'a>> {
        let Some(directive) = self.single(name)? else {
            return Ok(self.empty(context));
        };
        let [] = directive.block_args()?;
        self.enter(directive, context)
    }

    /// Returns the blocks directly inside this one that hold directives, in the conf's order. [`Block::top`]
    /// has checked them already.
    pub fn inner_blocks(self) -> impl Iterator<Item = Block<'a>> {
        self.directives.iter().filter_map(move |directive| {
            let context = self.context.of_inner_block(directive.name.text())?;
            Some(Block { directives: directive.body.as_deref()?, context, grammar: self.grammar })
        })
    }

    /// Returns a block with no directives.
    pub fn empty(self, context: Context) -> Block<'a> {
        Block { directives: &[], context, grammar: self.grammar }
    }

    fn check(directives: &'a [Directive], context: Context, grammar: &'a Grammar) -> Result<Block<'a>> {
        for directive in directives {
            if !grammar.allows(context, directive.name.text()) {
                return Err(grammar.explain_rejection(context, &directive.name));
            }
        }
        Ok(Block { directives, context, grammar })
    }

    /// Returns what kind of block this is.
    pub fn context(self) -> Context {
        self.context
    }

    /// Returns every directive of the block, in the conf's order.
    pub fn directives(self) -> &'a [Directive] {
        self.directives
    }

    /// Returns the directives that have any of `names`, in the conf's order.
    pub fn all_of<const N: usize>(self, names: [&str; N]) -> impl Iterator<Item = &'a Directive> {
        self.directives.iter().filter(move |directive| names.contains(&directive.name.text()))
    }

    /// Returns the directives called `name`, in the conf's order.
    pub fn all(self, name: &str) -> impl Iterator<Item = &'a Directive> {
        self.all_of([name])
    }

    /// Returns the directive called `name`, or an error if the block has more than one.
    pub fn single(self, name: &str) -> Result<Option<&'a Directive>> {
        let mut all = self.all(name);
        let first = all.next();
        match all.next() {
            Some(second) => Err(second.error(format!("\"{name}\" is given twice"))),
            None => Ok(first),
        }
    }

    /// Returns the argument of a directive that takes one argument and may be given once.
    pub fn argument(self, name: &str) -> Result<Option<&'a Word>> {
        let Some(directive) = self.single(name)? else {
            return Ok(None);
        };
        let [word] = directive.args()?;
        Ok(Some(word))
    }

    /// Like [`Block::argument`], but also parses the argument.
    pub fn value<T>(self, name: &str, parse: impl FnOnce(&Word) -> Result<T>) -> Result<Option<T>> {
        self.argument(name)?.map(parse).transpose()
    }

    /// Replaces an inherited `setting` with the parsed argument of the directive `name`, if the block has
    /// that directive.
    pub fn merge_value<T>(
        self,
        name: &str,
        setting: &mut T,
        parse: impl FnOnce(&Word) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.value(name, parse)? {
            *setting = value;
        }
        Ok(())
    }

    /// Replaces an inherited `list` with one item for each directive `name`, if the block has any. As in
    /// nginx, a block's own items replace the whole inherited list, and do not extend it.
    pub fn merge_list<T, L: FromIterator<T>>(
        self,
        name: &str,
        list: &mut L,
        parse: impl FnMut(&'a Directive) -> Result<T>,
    ) -> Result<()> {
        if self.all(name).next().is_some() {
            *list = self.all(name).map(parse).collect::<Result<L>>()?;
        }
        Ok(())
    }
}
