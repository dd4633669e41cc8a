import { useEffect, useRef, useState } from "preact/hooks";

/** An element's size, and whether it is on screen or about to be. */
export function useViewport() {
  const ref = useRef<HTMLDivElement>(null);
  const [near, setNear] = useState(false);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useEffect(() => {
    const element = ref.current;
    if (!element) return;
    const observers = [
      new IntersectionObserver((entries) => setNear(entries.at(-1)?.isIntersecting ?? false), {
        rootMargin: "200px",
      }),
      new ResizeObserver(() =>
        setSize({ width: element.clientWidth, height: element.clientHeight }),
      ),
    ];
    for (const observer of observers) observer.observe(element);
    return () => {
      for (const observer of observers) observer.disconnect();
    };
  }, []);
  return { ref, near: near && size.width > 0, ...size };
}
