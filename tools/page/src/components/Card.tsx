import type { ComponentChildren } from "preact";

type Props = { title: string; actions?: ComponentChildren; children?: ComponentChildren };

export function Card({ title, actions, children }: Props) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2 title={title}>{title}</h2>
        {actions && <div class="card-actions">{actions}</div>}
      </header>
      <div class="card-body">{children}</div>
    </section>
  );
}
