//! What the view knows, and what a key does to that.

use dyn_prof_client::overview::Overview;
use dyn_prof_client::recorded::Latest;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub enum Update {
    Overview(Box<Overview>),
    Findings(Box<Latest>),
    Key(KeyEvent),
    /// What came of an action.
    Notice(String),
}

/// What the user wants of the world outside the view.
#[derive(Debug, PartialEq)]
pub enum Action {
    Profile,
    Quit,
}

#[derive(Debug, Default)]
pub struct Model {
    pub overview: Overview,
    /// Once the history has been read.
    pub latest: Option<Latest>,
    pub notice: String,
    /// The first rank in sight, by position.
    pub scroll: usize,
    /// How many ranks were in sight at the last drawing.
    page: usize,
}

impl Model {
    pub fn new(overview: Overview) -> Self {
        Self { overview, ..Self::default() }
    }

    pub fn take(&mut self, update: Update) -> Option<Action> {
        match update {
            Update::Overview(overview) => self.overview = *overview,
            Update::Findings(latest) => self.latest = Some(*latest),
            Update::Notice(notice) => self.notice = notice,
            Update::Key(key) => return self.press(key),
        }
        None
    }

    /// Keeps the scroll within the ranks, of which there is room for `page`.
    pub fn fit(&mut self, page: usize) {
        self.page = page;
        self.scroll = self.scroll.min(self.overview.job.ranks.len().saturating_sub(page));
    }

    fn press(&mut self, key: KeyEvent) -> Option<Action> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
        }
        self.notice.clear();
        self.scroll = match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Some(Action::Quit),
            KeyCode::Char('p') => return Some(Action::Profile),
            KeyCode::Up | KeyCode::Char('k') => self.scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll + 1,
            KeyCode::PageUp => self.scroll.saturating_sub(self.page),
            KeyCode::PageDown => self.scroll + self.page,
            KeyCode::Home => 0,
            KeyCode::End => self.overview.job.ranks.len(),
            _ => self.scroll,
        };
        self.fit(self.page);
        None
    }
}
