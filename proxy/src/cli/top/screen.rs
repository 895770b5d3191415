//! Draws the live screen of `shmeter top` on the terminal, and restores the terminal afterwards.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Print, PrintStyledContent, Stylize};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};

use super::view::{Line, LineStyle, Size};
use crate::cli::table;

/// The size to assume for a terminal that does not know its own, such as a serial line.
const FALLBACK_SIZE: Size = Size { width: 80, height: 24 };

/// Keeps the terminal in raw mode and on its alternate screen. Dropping the `Screen` undoes both.
pub(super) struct Screen {
    stdout: io::Stdout,
}

impl Screen {
    /// Takes over the terminal.
    pub(super) fn enter() -> io::Result<Screen> {
        terminal::enable_raw_mode()?;
        // The `Screen` is created before the next step, so that raw mode is undone if that step fails.
        let mut screen = Screen { stdout: io::stdout() };
        // Wrapping is turned off because terminals disagree on the width of some characters. A line that
        // wrapped would shift all the lines below it.
        execute!(screen.stdout, EnterAlternateScreen, DisableLineWrap, Hide)?;
        Ok(screen)
    }

    /// Returns the terminal's current size.
    pub(super) fn size(&self) -> Size {
        match terminal::window_size() {
            Ok(size) if size.columns > 0 && size.rows > 0 => {
                Size { width: size.columns.into(), height: size.rows.into() }
            }
            _ => FALLBACK_SIZE,
        }
    }

    /// Replaces the screen's contents with `lines`, cutting off whatever does not fit in `size`.
    pub(super) fn draw(&mut self, lines: &[Line], size: Size) -> io::Result<()> {
        // The frame, which is the output for the whole screen, is built in memory and written at once, so
        // that it is never seen half drawn.
        let mut frame = Vec::new();
        let height = u16::try_from(size.height).unwrap_or(u16::MAX);
        for row in 0..height {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            if let Some(line) = lines.get(usize::from(row)) {
                queue_line(&mut frame, line, size.width)?;
            }
        }
        self.stdout.write_all(&frame)?;
        self.stdout.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal has gone, and then there is nothing to restore.
        let _ = execute!(self.stdout, Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// Appends `line` to `frame` in its style, shortened to `width`.
fn queue_line(frame: &mut Vec<u8>, line: &Line, width: usize) -> io::Result<()> {
    let text = table::truncate(&line.text, width);
    match line.style {
        LineStyle::Plain => queue!(frame, Print(text)),
        LineStyle::TableHeader => queue!(frame, PrintStyledContent(text.reverse())),
        LineStyle::Alert => queue!(frame, PrintStyledContent(text.red())),
        LineStyle::Dim => queue!(frame, PrintStyledContent(text.dim())),
    }
}
