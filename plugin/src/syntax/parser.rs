//! Builds the tree of directives from a conf's files, and splices in the files that `include` names.
//!
//! Files and globs are read through the `ConfigSnapshot`, which keeps the results so that a worker process
//! sees what the master saw. A `Word` is a directive's name or one argument, with its place in the conf.

use std::path::{Path, PathBuf};

use super::budget::{MemoryBudget, try_push};
use super::diagnostic::{Diagnostic, MAX_MISTAKES, Result, Span};
use super::directive::Directive;
use super::error::SourceFile;
use super::lexer::{Lexer, Token};
use super::nginx;
use super::snapshot::{ConfigSnapshot, MAX_CONF_BYTES, too_large_message};
use super::word::Word;

/// How deeply blocks may nest, and how deeply includes may. The limit keeps a conf from overflowing the
/// stack.
const MAX_DEPTH: usize = 16;

/// All that the parser has found.
pub(super) struct ParserOutput {
    /// The top-level directives, up to any `fatal_error`.
    pub(super) directives: Vec<Directive>,
    pub(super) files: Vec<SourceFile>,
    /// The mistakes that have not stopped the parser: unset environment variables, and files that `include`
    /// cannot read. The directives that have these mistakes are still in the tree.
    pub(super) recovered_errors: Vec<Diagnostic>,
    /// The mistake that has stopped the parser.
    pub(super) fatal_error: Option<Diagnostic>,
}

/// Parses the snapshot's main file and the files that the main file includes.
pub(super) fn parse(snapshot: &mut ConfigSnapshot) -> ParserOutput {
    let mut parser = Parser {
        snapshot,
        files: Vec::new(),
        recovered_errors: Vec::new(),
        budget: MemoryBudget::default(),
        total_bytes: 0,
        include_depth: 0,
    };
    let mut directives = Vec::new();
    // The main file must be the first that is read, because a mistake that has no place is reported there.
    let main_outcome = parser.parse_main_file(&mut directives);
    let mut global_directives = Vec::new();
    let global_outcome = parser.parse_global_directives(&mut global_directives);
    directives.splice(0..0, global_directives);
    let fatal_error = main_outcome.and(global_outcome).err();
    ParserOutput { directives, files: parser.files, recovered_errors: parser.recovered_errors, fatal_error }
}

struct Parser<'a> {
    snapshot: &'a mut ConfigSnapshot,
    files: Vec<SourceFile>,
    recovered_errors: Vec<Diagnostic>,
    budget: MemoryBudget,
    /// The size of the conf so far. A file counts each time that it is included.
    total_bytes: usize,
    /// How many `include`s lead to the file that is being parsed.
    include_depth: usize,
}

impl Parser<'_> {
    fn parse_main_file(&mut self, output: &mut Vec<Directive>) -> Result<()> {
        let path = self.snapshot.path().to_owned();
        // No `include` names the main file, and no block is around it.
        let included_at = Span::default();
        let depth = 0;
        let text = self.read_file(&path, included_at)?;
        self.parse_file(&path, &text, included_at, depth, output)
    }

    /// Parses the value of `-g`, as if it were a file.
    fn parse_global_directives(&mut self, output: &mut Vec<Directive>) -> Result<()> {
        let Some(text) = self.snapshot.flags().directives.clone() else { return Ok(()) };
        // If the main file could not be read, its error must not be shown with a line of this text.
        if self.files.is_empty() {
            return Ok(());
        }
        let depth = 0;
        self.parse_file(Path::new("command line"), &text, Span::default(), depth, output)
    }

    fn read_file(&mut self, path: &Path, included_at: Span) -> Result<String> {
        let text = self.snapshot.read_file(path);
        text.map_err(|error| included_at.error(format!("cannot read {}: {error}", path.display())))
    }

    /// Keeps a mistake to be reported later, so that parsing can go on. Too many mistakes stop the parser.
    fn recover_from(&mut self, diagnostic: Diagnostic) -> Result<()> {
        if self.recovered_errors.len() + 1 == MAX_MISTAKES {
            return Err(diagnostic);
        }
        self.recovered_errors.push(diagnostic);
        Ok(())
    }

    /// Returns the next token. A word with an unset environment variable is returned without the value.
    fn next_token(&mut self, lexer: &mut Lexer<'_>) -> Result<Token> {
        let token = lexer.next_token()?;
        if let Some(diagnostic) = lexer.environment_error.take() {
            self.recover_from(diagnostic)?;
        }
        Ok(token)
    }

    /// Appends the directives in a file's `text` to `output`. `included_at` is where to report that the file
    /// is too large, and `depth` is the number of blocks around the `include`.
    fn parse_file(
        &mut self,
        path: &Path,
        text: &str,
        included_at: Span,
        depth: usize,
        output: &mut Vec<Directive>,
    ) -> Result<()> {
        // A file counts as at least the length of its path, so that the limit on the conf's size also bounds
        // the number of includes, even of empty files.
        self.count_bytes(text.len().max(path.as_os_str().len()), included_at)?;

        let mut lexer = Lexer::new(self.files.len() as u32, text);
        self.files.push(SourceFile { path: path.into(), text: text.into() });
        self.parse_directives(&mut lexer, None, depth, output)?;
        // The text that environment variables have added also counts toward the size limit.
        self.count_bytes(lexer.expanded_bytes, included_at)
    }

    fn count_bytes(&mut self, bytes: usize, span: Span) -> Result<()> {
        self.total_bytes += bytes;
        if self.total_bytes > MAX_CONF_BYTES {
            return Err(span.error(too_large_message()));
        }
        Ok(())
    }

    /// Appends directives to `output`, up to the `}` of the block called `open_block`. If no block is open,
    /// this reads to the end of the file.
    fn parse_directives(
        &mut self,
        lexer: &mut Lexer<'_>,
        open_block: Option<&Word>,
        depth: usize,
        output: &mut Vec<Directive>,
    ) -> Result<()> {
        loop {
            let name = match (self.next_token(lexer)?, open_block) {
                (Token::Word(name), _) => name,
                (Token::CloseBrace(_), Some(_)) | (Token::EndOfFile, None) => return Ok(()),
                (Token::EndOfFile, Some(block)) => {
                    return Err(block.error(format!("the {block} block is never closed with \"}}\"")));
                }
                (Token::CloseBrace(span), None) => return Err(span.error("this \"}\" closes no block")),
                (Token::Semicolon(span) | Token::OpenBrace(span), _) => {
                    return Err(span.error("unexpected punctuation; a directive's name must come first"));
                }
            };
            self.budget.add_directive(name.span())?;
            let errors_before = self.recovered_errors.len();
            let directive = self.parse_directive(lexer, name, depth)?;
            let lacks_environment_value = self.recovered_errors.len() > errors_before;
            if directive.name.text() == "include" && !lacks_environment_value {
                self.include(directive, depth, output)?;
            } else {
                let span = directive.name.span();
                try_push(output, directive, span)?;
            }
        }
    }

    /// Reads the arguments and the block of the directive whose name has just been read.
    fn parse_directive(&mut self, lexer: &mut Lexer<'_>, name: Word, depth: usize) -> Result<Directive> {
        let mut arguments = Vec::new();
        let body = loop {
            match self.next_token(lexer)? {
                Token::Word(word) => {
                    let span = word.span();
                    self.budget.add_word(span)?;
                    try_push(&mut arguments, word, span)?;
                }
                Token::Semicolon(_) => break None,
                Token::OpenBrace(_) => break Some(self.parse_body(lexer, &name, depth)?),
                Token::CloseBrace(_) | Token::EndOfFile => {
                    return Err(name.error(format!("{name} is not ended with \";\"")));
                }
            }
        };
        Ok(Directive { name, arguments: arguments.into(), body })
    }

    /// Reads the block of the directive called `name`, whose `{` has just been read.
    fn parse_body(&mut self, lexer: &mut Lexer<'_>, name: &Word, depth: usize) -> Result<Vec<Directive>> {
        if depth == MAX_DEPTH {
            return Err(name.error(format!("blocks are nested past the limit of {MAX_DEPTH}")));
        }
        // Lua code, if parsed as directives, would fail somewhere inside the block with a misleading message.
        if let Some(diagnostic) = nginx::lua_directive_error(name) {
            return Err(diagnostic);
        }
        self.budget.add_block(name.span())?;
        let mut body = Vec::new();
        self.parse_directives(lexer, Some(name), depth + 1, &mut body)?;
        body.shrink_to_fit();
        Ok(body)
    }

    /// Appends the directives of the files that an `include` names to `output`. If a file cannot be read, the
    /// `include` itself is appended, for the mistake to point at.
    fn include(&mut self, directive: Directive, depth: usize, output: &mut Vec<Directive>) -> Result<()> {
        let [pattern] = directive.args()?;
        if self.include_depth == MAX_DEPTH {
            let message =
                format!("includes are nested past the limit of {MAX_DEPTH}; does a file include itself?");
            return Err(pattern.error(message));
        }
        self.include_depth += 1;
        let mut is_any_unreadable = false;
        for path in self.included_paths(pattern)? {
            match self.read_file(&path, pattern.span()) {
                Ok(text) => self.parse_file(&path, &text, pattern.span(), depth, output)?,
                Err(diagnostic) => {
                    self.recover_from(diagnostic)?;
                    is_any_unreadable = true;
                }
            }
        }
        self.include_depth -= 1;
        if is_any_unreadable {
            output.push(directive);
        }
        Ok(())
    }

    /// Returns the files that an `include` names. A glob may match no file, but a plain path must exist, as
    /// in nginx. A relative path starts at the main file's folder, whichever file has the `include`.
    fn included_paths(&mut self, pattern: &Word) -> Result<Vec<PathBuf>> {
        let is_glob = pattern.text().contains(['*', '?', '[']);
        if !is_glob {
            return Ok(vec![self.snapshot.path_beside_conf(pattern.text())]);
        }
        let paths = self.snapshot.glob(pattern.text());
        paths.map_err(|error| pattern.error(format!("cannot list {pattern}: {error}")))
    }
}
