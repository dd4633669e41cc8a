// Back returns to where a view was scrolled, though its content arrives later than the browser looks.
import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

const places = new Map<string, ScrollToOptions>();

/** Keeps the scroll position of an element, or else of the window, for each address. */
export function useKeptPlace(ready: boolean, ref?: RefObject<HTMLElement | null>): void {
  useLayoutEffect(() => {
    const element = ref ? ref.current : document.documentElement;
    if (!ready || !element) return;
    const view = location.hash.split("?")[0];
    const keep = () => {
      if (location.hash.split("?")[0] === view)
        places.set(location.hash, { top: element.scrollTop, left: element.scrollLeft });
    };
    element.scrollTo(places.get(location.hash) ?? {});
    // A filter or a tick changes the address without any scrolling.
    const events = ["scroll", "pointerdown", "keydown"];
    for (const event of events) addEventListener(event, keep, true);
    return () => {
      for (const event of events) removeEventListener(event, keep, true);
    };
  }, [ready]);
}
