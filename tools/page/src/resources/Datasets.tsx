import { Card, Empty } from "../components";
import { bytes, plural } from "../format";
import type { Dataset } from "../run";
import { Table } from "./Table";

export function Datasets({ datasets }: { datasets: Dataset[] }) {
  if (datasets.length === 0) {
    return (
      <Card title="Data sets">
        <Empty title="No data sets in this run">
          <code>lastgood import RUN FILE</code> stores one.
        </Empty>
      </Card>
    );
  }
  return (
    <>
      {datasets.map((it) => (
        <Card key={it.name} title={`Data set: ${it.name}`}>
          <p class="muted">
            {plural(it.rows, "row")} × {plural(it.columns, "column")}, {plural(it.entries, "value")}
            , {bytes(it.bytes)} in {plural(it.pages, "page")}
          </p>
          <Table
            head={["Shard", "Format", "Pages", "Rows", "Size"]}
            rows={it.shard_list.map((shard) => [
              shard.index,
              shard.format,
              shard.pages,
              shard.rows,
              bytes(shard.bytes),
            ])}
          />
        </Card>
      ))}
    </>
  );
}
