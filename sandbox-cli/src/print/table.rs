//! Listings in columns, flat or as a tree.

use std::collections::{BTreeMap, BTreeSet};

use super::escape;
use crate::failure::Outcome;

pub(crate) fn print<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Outcome {
    super::lines(columns(std::iter::once(header.map(String::from)).chain(rows)))
}

pub(crate) fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape::line(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let join = |row: &[String; N]| {
        let filled = row.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
        let padded = row[..filled]
            .iter()
            .zip(widths)
            .flat_map(|(cell, width)| cell.chars().chain(std::iter::repeat(' ')).take(width + 2));
        padded.chain(row[filled].chars()).collect()
    };
    rows.iter().map(join).collect()
}

/// Puts `items` in the order of a tree, each with the lines to draw before it.
///
/// A last child stays in its parent's column and only the others are indented, so a long history
/// does not drift to the right. An item whose parent is gone is a root.
pub(crate) fn tree<T, K: Ord>(
    items: &[T],
    family: impl Fn(&T) -> (K, Option<K>),
) -> Vec<(String, &T)> {
    let places: BTreeMap<_, _> = items.iter().map(|item| family(item).0).zip(0..).collect();
    let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); items.len()]);
    for (place, item) in items.iter().enumerate() {
        match family(item).1.and_then(|parent| places.get(&parent).copied()) {
            Some::<usize>(parent) => children[parent].push(place),
            None => roots.push(place),
        }
    }
    let (mut drawn, mut seen) = (Vec::new(), BTreeSet::new());
    // Forged parents can form a cycle, which no root leads to.
    for root in roots.into_iter().chain(0..items.len()) {
        let mut stack = vec![(root, 0, "● ")];
        while let Some((place, depth, mark)) = stack.pop() {
            if !seen.insert(place) {
                continue;
            }
            let rails = if mark == "├─○ " { depth - 1 } else { depth };
            drawn.push(("│ ".repeat(rails) + mark, &items[place]));
            if let Some((last, others)) = children[place].split_last() {
                stack.push((*last, depth, "○ "));
                stack.extend(others.iter().rev().map(|child| (*child, depth + 1, "├─○ ")));
            }
        }
    }
    drawn
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(items: &[(&str, &str)]) -> String {
        let drawn = tree(items, |(id, parent)| (*id, Some(*parent)));
        drawn.iter().map(|(lines, (id, _))| format!("{lines}{id}\n")).collect()
    }

    #[test]
    fn branches_are_indented_and_chains_are_not() {
        let items =
            [("a", ""), ("b", "a"), ("c", "b"), ("d", "b"), ("e", "a"), ("f", "e"), ("g", "gone")];
        insta::assert_snapshot!(draw(&items), @r"
        ● a
        ├─○ b
        │ ├─○ c
        │ ○ d
        ○ e
        ○ f
        ● g
        ");
    }

    #[test]
    fn a_cycle_is_drawn_once() {
        assert_eq!(draw(&[("a", "b"), ("b", "a")]), "● a\n○ b\n");
    }

    #[test]
    fn a_cell_stays_in_its_row_and_column() {
        let rows = [["a\nb", "x ", ""], ["c", "y", "z"]].map(|row| row.map(String::from));
        assert_eq!(columns(rows), [r"a\nb  x ", "c     y   z"]);
    }
}
