/** Matches names that contain `text`, or that it fits as a regular expression, in any case. */
export function matcher(text: string): (name: string) => boolean {
  const contains = (name: string) => name.toLowerCase().includes(text.toLowerCase());
  try {
    const pattern = new RegExp(text, "i");
    return (name) => contains(name) || pattern.test(name);
  } catch {
    return contains;
  }
}

/** `list` with all of `items` in it, or with none of them. */
export function toggled(list: string[], items: string[], on: boolean): string[] {
  return on ? [...new Set([...list, ...items])] : list.filter((item) => !items.includes(item));
}
