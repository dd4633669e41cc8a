import { Card } from "../components";
import { bytes } from "../format";
import type { Session } from "../run";
import { Table } from "./Table";

export function Sessions({ sessions }: { sessions: Session[] }) {
  const rows = sessions.map((it) => [it.id || "base", it.variables, it.stashed, bytes(it.bytes)]);
  return (
    <Card title="Sessions">
      <Table head={["Session", "Variables", "Stashed", "Size"]} rows={rows} />
    </Card>
  );
}
