//! The sweep's results as a printed grid, a CSV table and an SVG heat map.

/// One multiplier's result. Cells are in order of their widths.
pub struct Cell {
    pub frac_bits: u32,
    pub trunc_bits: u32,
    /// In percent, before and after fine-tuning.
    pub accuracy: f64,
    pub tuned: Option<f64>,
}

fn rows(cells: &[Cell]) -> impl Iterator<Item = &[Cell]> {
    cells.chunk_by(|a, b| a.frac_bits == b.frac_bits)
}

fn columns(cells: &[Cell]) -> usize {
    rows(cells).map(<[Cell]>::len).max().unwrap_or(0)
}

pub fn grid(cells: &[Cell]) -> String {
    let mut text =
        String::from("Accuracy in percent, by frac_bits (down) and trunc_bits (across)\n  ");
    text.extend((0..columns(cells)).map(|trunc_bits| format!("{trunc_bits:6}")));
    for row in rows(cells) {
        text += &format!("\n{:2}", row[0].frac_bits);
        text.extend(row.iter().map(|cell| format!("{:6.1}", cell.accuracy)));
    }
    text + "\n"
}

pub fn csv(cells: &[Cell]) -> String {
    let mut text = String::from("frac_bits,trunc_bits,accuracy_percent,fine_tuned_percent\n");
    for Cell { frac_bits, trunc_bits, accuracy, tuned } in cells {
        let tuned = tuned.map_or(String::new(), |tuned| format!("{tuned:.2}"));
        text += &format!("{frac_bits},{trunc_bits},{accuracy:.2},{tuned}\n");
    }
    text
}

/// Darker cells lose more against `exact`. The one that was fine-tuned has a frame.
pub fn heat_map(cells: &[Cell], exact: f64) -> String {
    const SIDE: usize = 44;
    const LEFT: usize = 70;
    const TOP: usize = 84;

    let most = cells.iter().map(|cell| exact - cell.accuracy).fold(1.0, f64::max);
    let (width, height) =
        (LEFT + SIDE * columns(cells).max(11) + 12, TOP + SIDE * rows(cells).count() + 12);
    let label = |x: usize, y: usize, style: &str, text: &str| {
        format!("<text x=\"{x}\" y=\"{y}\" {style}>{text}</text>\n")
    };
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\" text-anchor=\"middle\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    let title = format!("Accuracy in percent; {exact:.1} with exact products. Darker loses more.");
    svg += &label(12, 22, "text-anchor=\"start\" font-weight=\"bold\"", &title);
    svg += &label(LEFT, TOP - 28, "text-anchor=\"start\"", "trunc_bits");
    svg += &label(LEFT / 2, TOP - 8, "", "frac_bits");
    for column in 0..columns(cells) {
        svg += &label(LEFT + SIDE * column + SIDE / 2, TOP - 8, "", &column.to_string());
    }
    for (row, y) in rows(cells).zip((TOP..).step_by(SIDE)) {
        svg += &label(LEFT / 2, y + 26, "", &row[0].frac_bits.to_string());
        for (cell, x) in row.iter().zip((LEFT..).step_by(SIDE)) {
            let loss = ((exact - cell.accuracy) / most).max(0.0).sqrt();
            let [r, g, b] = [(255.0, 127.0), (245.0, 20.0), (235.0, 4.0)]
                .map(|(light, dark)| (light + loss * (dark - light)) as u8);
            let (frame, size) = (if cell.tuned.is_some() { "black" } else { "none" }, SIDE - 2);
            svg += &format!(
                "<rect class=\"cell\" x=\"{x}\" y=\"{y}\" width=\"{size}\" height=\"{size}\" \
                 fill=\"#{r:02x}{g:02x}{b:02x}\" stroke=\"{frame}\" stroke-width=\"2\"/>\n"
            );
            let ink = if loss > 0.6 { "fill=\"white\"" } else { "" };
            svg += &label(x + size / 2, y + 26, ink, &format!("{:.1}", cell.accuracy));
        }
    }
    if let Some(tuned) = cells.iter().find_map(|cell| cell.tuned) {
        let note = format!("The framed setting reaches {tuned:.1} after fine-tuning.");
        svg += &label(12, 39, "text-anchor=\"start\"", &note);
    }
    svg + "</svg>\n"
}
