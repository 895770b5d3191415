//! From words to a tree of directives, with included files spliced in.

use std::path::Path;

use super::error::{Fault, File, Place, Result};
use super::inputs::{Inputs, MAX_CONF_BYTES, over_the_limit};
use super::lexer::{Lexer, Token, Word};
use super::nginx;

const MAX_DEPTH: usize = 16;

#[derive(Debug)]
pub(crate) struct Directive {
    pub(crate) name: Word,
    pub(crate) words: Box<[Word]>,
    pub(crate) body: Option<Box<[Directive]>>,
}

impl Directive {
    pub(crate) fn fault(&self, cause: impl ToString) -> Fault {
        self.name.fault(cause)
    }

    /// The arguments of a directive that has `N` of them and no block.
    pub(crate) fn args<const N: usize>(&self) -> Result<&[Word; N]> {
        self.args_between(N, N)?.try_into().map_err(|_| self.miscount(N, N))
    }

    /// The first argument and the others, of a directive that has up to `most` and no block.
    pub(crate) fn first_and_rest(&self, most: usize) -> Result<(&Word, &[Word])> {
        self.args_between(1, most)?.split_first().ok_or_else(|| self.miscount(1, most))
    }

    /// The arguments of a directive that has no block.
    pub(crate) fn args_between(&self, least: usize, most: usize) -> Result<&[Word]> {
        if !(least..=most).contains(&self.words.len()) {
            return Err(self.miscount(least, most));
        }
        match self.body {
            Some(_) => Err(self.fault(format!("{} takes no block; end it with \";\"", self.name))),
            None => Ok(&self.words),
        }
    }

    /// The arguments and contents of a block that has `N` arguments.
    pub(crate) fn block<const N: usize>(&self) -> Result<(&[Word; N], &[Directive])> {
        Ok(((*self.words).try_into().map_err(|_| self.miscount(N, N))?, self.body()?))
    }

    pub(crate) fn body(&self) -> Result<&[Directive]> {
        self.body.as_deref().ok_or_else(|| self.fault(format!("{} needs a block in {{ }}", self.name)))
    }

    pub(crate) fn miscount(&self, least: usize, most: usize) -> Fault {
        let wanted = match (least, most) {
            (0, 0) => "no arguments".into(),
            (1, 1) => "1 argument".into(),
            (1, usize::MAX) => "at least 1 argument".into(),
            _ if least == most => format!("{least} arguments"),
            _ => format!("{least} to {most} arguments"),
        };
        let runs_on = self.words.len() > most && self.words.iter().any(|word| word.leads);
        let hint = if runs_on { "; is a \";\" missing?" } else { "" };
        self.fault(format!("{} takes {wanted}, but has {}{hint}", self.name, self.words.len()))
    }
}

/// Reads files into directives.
pub(super) struct Parser<'a> {
    inputs: &'a mut Inputs,
    pub(super) files: Vec<File>,
    /// The size of the conf so far, with a file counted each time that it is included.
    bytes: usize,
    includes: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(inputs: &'a mut Inputs) -> Self {
        Parser { inputs, files: Vec::new(), bytes: 0, includes: 0 }
    }

    /// Adds a file's directives to `out`, which on a fault still has those that came before it.
    pub(super) fn file(
        &mut self,
        path: &Path,
        from: Place,
        depth: usize,
        out: &mut Vec<Directive>,
    ) -> Result<()> {
        let text = self
            .inputs
            .file(path)
            .map_err(|error| from.fault(format!("cannot read {}: {error}", path.display())))?;
        self.grow(text.len().max(path.as_os_str().len()), from)?;
        let mut lexer = Lexer::new(self.files.len() as u32, &text);
        self.files.push(File { path: path.into(), text: text.clone() });
        self.block(&mut lexer, None, depth, out)?;
        self.grow(lexer.growth, from)
    }

    fn grow(&mut self, bytes: usize, place: Place) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_CONF_BYTES { Err(place.fault(over_the_limit())) } else { Ok(()) }
    }

    /// Reads up to the end of the block that `opener` began, or else of the file.
    fn block(
        &mut self,
        lexer: &mut Lexer<'_>,
        opener: Option<&Word>,
        depth: usize,
        out: &mut Vec<Directive>,
    ) -> Result<()> {
        loop {
            let name = match (lexer.next()?, opener) {
                ((Token::Word(name), _), _) => name,
                ((Token::Close, _), Some(_)) | ((Token::End, _), None) => return Ok(()),
                ((Token::End, _), Some(opener)) => {
                    return Err(opener.fault(format!("the {opener} block is never closed with \"}}\"")));
                }
                ((Token::Close, place), None) => return Err(place.fault("this \"}\" closes no block")),
                ((Token::Semicolon | Token::Open, place), _) => {
                    return Err(place.fault("unexpected punctuation; a directive's name must come first"));
                }
            };
            let directive = self.directive(lexer, name, depth)?;
            if &*directive.name.text == "include" {
                self.include(&directive, depth, out)?;
            } else {
                out.push(directive);
            }
        }
    }

    fn directive(&mut self, lexer: &mut Lexer<'_>, name: Word, depth: usize) -> Result<Directive> {
        let mut words = Vec::new();
        let body = loop {
            match lexer.next()?.0 {
                Token::Word(word) => words.push(word),
                Token::Semicolon => break None,
                Token::Open if depth == MAX_DEPTH => {
                    return Err(name.fault(format!("blocks are nested past the limit of {MAX_DEPTH}")));
                }
                Token::Open => {
                    // Read as directives, Lua would fail somewhere inside, for a cause that misleads.
                    if let Some(fault) = nginx::lua(&name) {
                        return Err(fault);
                    }
                    let mut body = Vec::new();
                    self.block(lexer, Some(&name), depth + 1, &mut body)?;
                    break Some(body.into());
                }
                Token::Close | Token::End => {
                    return Err(name.fault(format!("{name} is not ended with \";\"")));
                }
            }
        };
        Ok(Directive { name, words: words.into(), body })
    }

    fn include(&mut self, directive: &Directive, depth: usize, out: &mut Vec<Directive>) -> Result<()> {
        let [pattern] = directive.args()?;
        if self.includes == MAX_DEPTH {
            let cause =
                format!("includes are nested past the limit of {MAX_DEPTH}; does a file include itself?");
            return Err(pattern.fault(cause));
        }
        let paths = if pattern.text.contains(['*', '?', '[']) {
            self.inputs
                .glob(&pattern.text)
                .map_err(|error| pattern.fault(format!("cannot list {pattern}: {error}")))?
        } else {
            vec![self.inputs.locate(&pattern.text)]
        };
        self.includes += 1;
        paths.iter().try_for_each(|path| self.file(path, pattern.place, depth, out))?;
        self.includes -= 1;
        Ok(())
    }
}
