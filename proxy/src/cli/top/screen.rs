//! The terminal, taken over for as long as a [`Screen`] lives.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Print, PrintStyledContent, Stylize};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};

use super::view::{Line, Look};
use crate::cli::table;

/// For a terminal that does not know its size, such as a serial line.
const USUAL_SIZE: (u16, u16) = (80, 24);

pub(super) struct Screen(io::Stdout);

impl Screen {
    pub(super) fn enter() -> io::Result<Screen> {
        terminal::enable_raw_mode()?;
        let mut screen = Screen(io::stdout());
        // Terminals disagree on the width of some characters, and a line that wrapped would shift the rest.
        execute!(screen.0, EnterAlternateScreen, DisableLineWrap, Hide)?;
        Ok(screen)
    }

    /// `lines` is given the width and the height.
    pub(super) fn draw(&mut self, lines: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let size = terminal::window_size().ok().map(|size| (size.columns, size.rows));
        let (width, height) = size.filter(|&(width, height)| width > 0 && height > 0).unwrap_or(USUAL_SIZE);
        let mut lines = lines(width.into(), height.into()).into_iter();
        // One write, so that no frame is seen half drawn.
        let mut frame = Vec::new();
        for row in 0..height {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            let Some(Line { text, look }) = lines.next() else { continue };
            let text = table::clip(&text, width.into());
            match look {
                Look::Plain => queue!(frame, Print(text)),
                Look::Titles => queue!(frame, PrintStyledContent(text.reverse())),
                Look::Alarm => queue!(frame, PrintStyledContent(text.red())),
                Look::Faint => queue!(frame, PrintStyledContent(text.dim())),
            }?;
        }
        self.0.write_all(&frame)?;
        self.0.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal has gone.
        let _ = execute!(self.0, Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
