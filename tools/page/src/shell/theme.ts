// Light or dark: as the system says, until the user chooses. The choice is theirs, so it stays
// out of the address.
import { useEffect, useState } from "preact/hooks";

const KEY = "lastgood-theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

try {
  const chosen = localStorage.getItem(KEY);
  if (chosen) root.dataset.theme = chosen;
} catch {
  // Storage is switched off, so the system decides.
}

function isDark(): boolean {
  return root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
}

export function toggleTheme(): void {
  root.dataset.theme = isDark() ? "light" : "dark";
  try {
    localStorage.setItem(KEY, root.dataset.theme);
  } catch {
    // The choice lasts until the page is closed.
  }
}

export function useDark(): boolean {
  const [dark, setDark] = useState(isDark);
  useEffect(() => {
    const update = () => setDark(isDark());
    const observer = new MutationObserver(update);
    observer.observe(root, { attributeFilter: ["data-theme"] });
    system.addEventListener("change", update);
    return () => {
      observer.disconnect();
      system.removeEventListener("change", update);
    };
  }, []);
  return dark;
}
