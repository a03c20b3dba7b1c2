// Formatting of values for display.

const DEFAULT_RGB = [155, 168, 187];

export const formatColor = (rgb) => `rgb(${(rgb ?? DEFAULT_RGB).join(" ")})`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function formatCount(count, noun, plural = `${noun}s`) {
  return `${count} ${count === 1 ? noun : plural}`;
}

/** Capitalises the first word if it has only letters, so topics and settings keep their names. */
export function capitalize(text) {
  return text.replace(/^[a-z](?=[a-z]*( |$))/, (letter) => letter.toUpperCase());
}
