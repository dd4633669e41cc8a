const style = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

export function Time({ value }: { value?: string | null }) {
  const date = new Date(value ?? "");
  if (!value || Number.isNaN(date.getTime())) return <>–</>;
  return (
    <time dateTime={value} title={date.toLocaleString()}>
      {style.format(date)}
    </time>
  );
}
